#include "diagnosis/locate/blame.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "diagnosis/locate/differences.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using graph::NodeSet;

void add(Blame& found, size_t node, const std::vector<std::string>& differences) {
  if (differences.empty()) return;
  found.nodes.insert(std::ranges::lower_bound(found.nodes, node), node);
  found.differences.insert(found.differences.begin(), differences.begin(), differences.end());
}

// Pairs the group's nodes with the reference's by operator, from last to first, and blames those that differ.
Blame differing_nodes(const ReferenceStep& step, const graph::Model& test, const NodeSet& group) {
  Blame found;
  NodeSet rest = step.nodes;
  for (const size_t node : std::views::reverse(group)) {
    const auto same_op = std::find_if(rest.rbegin(), rest.rend(), [&](size_t index) {
      return step.model.nodes()[index].op == test.nodes()[node].op;
    });
    add(found, node, node_differences(step.model, rest, test, node));
    if (same_op != rest.rend()) rest.erase(std::prev(same_op.base()), rest.end());
  }
  return found;
}

// The reference's node that has the same operator as `node`. It produces the step's result, or lies a little before
// that if the test model has folded the nodes after it.
const graph::Node* same_op_node(const ReferenceStep& step, const graph::Node& node) {
  auto producer = step.model.producer(step.result);
  for (int back = 0; back <= policy::most_folded_nodes && producer; ++back) {
    const graph::Node& candidate = step.model.nodes()[*producer];
    if (candidate.op == node.op) return &candidate;
    producer = candidate.reads.empty() ? std::nullopt : step.model.producer(candidate.reads.front());
  }
  return nullptr;
}

// Blames the producer of an input that agrees with a tensor of the reference, but not with one that the reference's
// node reads. That happens when an activation was dropped.
Blame wrong_inputs(const graph::Node& same_op, const graph::Model& test, size_t node, const Alignment& alignment) {
  Blame found;
  const graph::Node& reader = test.nodes()[node];
  for (const std::string& read : reader.reads) {
    const auto agreed = alignment.counterparts.find(read);
    const auto producer = test.producer(read);
    if (agreed == alignment.counterparts.end() || !producer ||
        std::ranges::find_first_of(same_op.reads, agreed->second.equals) != same_op.reads.end())
      continue;
    add(found, *producer,
        {fmt::format("{} reads what the reference has as '{}', which is not what its own {} reads", reader.name,
                     agreed->second.name, reader.op)});
  }
  if (!found.nodes.empty()) found.nodes.push_back(node);
  return found;
}

// Blames earlier DequantizeLinear nodes that differ from the reference's nodes of the same name. Quantization noise is
// so large that the error of a wrong scale can stay within it for many nodes.
Blame earlier_scales(const graph::Model& reference, const graph::Model& test, size_t node) {
  Blame found;
  for (const size_t earlier : graph::boundary_between(test, {}, test.nodes()[node].outputs).nodes) {
    if (test.nodes()[earlier].op != "DequantizeLinear") continue;
    const auto same_name = std::ranges::find(reference.nodes(), test.nodes()[earlier].name, &graph::Node::name);
    if (same_name == reference.nodes().end()) continue;
    add(found, earlier,
        node_differences(reference, {static_cast<size_t>(same_name - reference.nodes().begin())}, test, earlier));
  }
  return found.nodes.size() <= policy::most_blamed_scales ? found : Blame{};
}

}  // namespace

Blame blame(const ReferenceStep& step, const graph::Model& test, const NodeSet& group, const Alignment& alignment) {
  if (Blame found = differing_nodes(step, test, group); !found.nodes.empty()) return found;
  const graph::Node* same_op = group.size() == 1 ? same_op_node(step, test.nodes()[group.front()]) : nullptr;
  if (same_op == nullptr) return {group, {}};
  // The node looks right, so the fault may be in its inputs.
  if (Blame found = wrong_inputs(*same_op, test, group.front(), alignment); !found.nodes.empty()) return found;
  if (Blame found = earlier_scales(step.model, test, group.front()); !found.nodes.empty()) return found;
  return {
      group,
      {"nothing that can be seen, so the fault is in a folded weight, or lies earlier and passes the limit only here"}};
}

}  // namespace twinrun
