#include "diagnosis/locate/blame.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "diagnosis/locate/linear_map.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

void add(Blame& found, size_t node, const std::vector<std::string>& differences) {
  if (differences.empty()) return;
  found.nodes.insert(std::ranges::lower_bound(found.nodes, node), node);
  found.differences.insert(found.differences.begin(), differences.begin(), differences.end());
}

// The layer without the nodes that are folded into one with weights, since they are compared as a part of that node.
graph::NodeSet without_folded(const GraphLayer& within) {
  graph::NodeSet nodes = within.nodes;
  for (const size_t layer : within.nodes) {
    if (const auto map = linear_map(within.side, layer, within.nodes))
      std::erase_if(nodes, [&](size_t index) { return index != layer && std::ranges::count(map->nodes, index) > 0; });
  }
  return nodes;
}

// Pairs the group's nodes with the reference's by operator, from last to first, and blames those that differ.
Blame differing_nodes(GraphLayer reference, const GraphLayer& group, const Wiring& wiring) {
  Blame found;
  const graph::NodeSet nodes = without_folded(group);
  for (const size_t node : std::views::reverse(nodes)) {
    const auto partner = partner_in(reference, group.node(node));
    if (!partner) continue;
    std::vector<std::string> differences = node_differences(reference, group, node);
    std::ranges::copy(wiring.differences(group.node(node), reference.node(*partner)), std::back_inserter(differences));
    add(found, node, differences);
    std::erase_if(reference.nodes, [&](size_t index) { return index >= *partner; });
  }
  return found;
}

// Blames the producer of an input that agrees with a tensor of the reference, but not with one that the reference's
// node reads. That happens when an activation was dropped.
Blame wrong_inputs(const graph::Node& same_op, size_t node, const Wiring& wiring) {
  Blame found;
  const graph::Node& reader = wiring.test.nodes()[node];
  std::vector<std::string> of_inputs;
  for (const size_t input : wiring.stray_inputs(reader, same_op)) {
    const std::string& read = reader.inputs[input];
    const std::string text = fmt::format("{} reads what the reference has as '{}', which is not what its own {} reads",
                                         reader.name, wiring.alignment.counterparts.at(read).name, reader.op);
    if (const auto producer = wiring.test.producer(read)) {
      add(found, *producer, {text});
    } else {
      found.differences.push_back(text);
    }
  }
  if (!found.differences.empty()) found.nodes.push_back(node);
  return found;
}

// Blames earlier DequantizeLinear nodes that differ from the reference's nodes of the same name. Quantization noise is
// so large that the error of a wrong scale can stay within it for many nodes.
Blame earlier_scales(const ModelOnBackend& reference, const ModelOnBackend& test, size_t node) {
  Blame found;
  const std::vector<graph::Node>& ours = test.onnx().nodes();
  const std::vector<graph::Node>& theirs = reference.onnx().nodes();
  for (const size_t earlier : graph::boundary_between(test.onnx(), {}, ours[node].outputs).nodes) {
    if (ours[earlier].op != "DequantizeLinear") continue;
    const auto same_name = std::ranges::find(theirs, ours[earlier].name, &graph::Node::name);
    if (same_name == theirs.end()) continue;
    add(found, earlier,
        node_differences({reference, {static_cast<size_t>(same_name - theirs.begin())}}, {test, {earlier}}, earlier));
  }
  return found.nodes.size() <= policy::most_blamed_scales ? found : Blame{};
}

}  // namespace

const graph::Node* same_op_node(const graph::Model& reference, const std::string& result, const graph::Node& node) {
  auto producer = reference.producer(result);
  for (int back = 0; back <= policy::most_folded_nodes && producer; ++back) {
    const graph::Node& candidate = reference.nodes()[*producer];
    if (candidate.op == node.op) return &candidate;
    producer = candidate.reads.empty() ? std::nullopt : reference.producer(candidate.reads.front());
  }
  return nullptr;
}

Blame blame(const GraphLayer& reference, const std::string& result, const GraphLayer& group, const Wiring& wiring) {
  if (Blame found = differing_nodes(reference, group, wiring); !found.nodes.empty()) return found;
  const size_t node = group.nodes.front();
  const graph::Node* same_op =
      group.nodes.size() == 1 ? same_op_node(wiring.reference, result, group.node(node)) : nullptr;
  if (same_op == nullptr) return {group.nodes};
  if (same_op->outputs.front() != result && wiring.agrees(group.node(node).outputs.front(), same_op->outputs.front())) {
    const graph::Node& missing = reference.node(wiring.reference.producer(result).value_or(0));
    return {group.nodes, {fmt::format("the reference goes on with a {}, which is missing here", missing.op)}};
  }
  // The node looks right, so the fault may be in its inputs.
  if (Blame found = wrong_inputs(*same_op, node, wiring); !found.nodes.empty()) return found;
  if (Blame found = earlier_scales(reference.side, group.side, node); !found.nodes.empty()) return found;
  return {group.nodes, {}, true};
}

}  // namespace twinrun
