#include "diagnosis/locate/blame.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "diagnosis/locate/differences.h"

namespace twinrun {
namespace {

using graph::NodeSet;

void add(Blame& found, size_t node, const std::vector<std::string>& differences) {
  if (differences.empty()) return;
  found.nodes.insert(std::ranges::lower_bound(found.nodes, node), node);
  found.differences.insert(found.differences.begin(), differences.begin(), differences.end());
}

// Pairs the nodes of the two steps from the back, by operator.
Blame differing_nodes(const ReferenceStep& step, const graph::Model& test, const NodeSet& group) {
  Blame found;
  NodeSet rest = step.nodes;
  for (const size_t node : std::views::reverse(group)) {
    const auto twin = std::find_if(rest.rbegin(), rest.rend(),
                                   [&](size_t index) { return step.model.nodes()[index].op == test.nodes()[node].op; });
    add(found, node, node_differences(step.model, rest, test, node));
    if (twin != rest.rend()) rest.erase(std::prev(twin.base()), rest.end());
  }
  return found;
}

// The node that makes the step's result, or the one before it if a normalisation was folded.
const graph::Node* twin_of(const ReferenceStep& step, const graph::Node& node) {
  auto maker = step.model.producer(step.result);
  for (int back = 0; back < 3 && maker; ++back) {
    const graph::Node& candidate = step.model.nodes()[*maker];
    if (candidate.op == node.op) return &candidate;
    maker = candidate.reads.empty() ? std::nullopt : step.model.producer(candidate.reads.front());
  }
  return nullptr;
}

// As after an activation that was dropped: the input agrees with the reference, but with another tensor of it.
Blame wrong_inputs(const graph::Node& twin, const graph::Model& test, size_t node, const Alignment& alignment) {
  Blame found;
  const graph::Node& reader = test.nodes()[node];
  for (const std::string& read : reader.reads) {
    const auto agreed = alignment.counterparts.find(read);
    const auto producer = test.producer(read);
    if (agreed == alignment.counterparts.end() || !producer ||
        std::ranges::find_first_of(twin.reads, agreed->second.equals) != twin.reads.end())
      continue;
    add(found, *producer,
        {fmt::format("{} reads what the reference has as '{}', which is not what its own {} reads", reader.name,
                     agreed->second.name, reader.op)});
  }
  if (!found.nodes.empty()) found.nodes.push_back(node);
  return found;
}

// The noise of steps is so wide that a wrong scale can stay within it for many nodes.
Blame earlier_scales(const graph::Model& reference, const graph::Model& test, size_t node) {
  Blame found;
  for (const size_t earlier : graph::boundary_between(test, {}, test.nodes()[node].outputs).nodes) {
    if (test.nodes()[earlier].op != "DequantizeLinear") continue;
    const auto namesake = std::ranges::find(reference.nodes(), test.nodes()[earlier].name, &graph::Node::name);
    if (namesake == reference.nodes().end()) continue;
    add(found, earlier,
        node_differences(reference, {static_cast<size_t>(namesake - reference.nodes().begin())}, test, earlier));
  }
  // Where many differ, the models were calibrated apart, and no one scale is the fault.
  return found.nodes.size() <= 2 ? found : Blame{};
}

}  // namespace

Blame blame(const ReferenceStep& step, const graph::Model& test, const NodeSet& group, const Alignment& alignment) {
  if (Blame found = differing_nodes(step, test, group); !found.nodes.empty()) return found;
  const graph::Node* twin = group.size() == 1 ? twin_of(step, test.nodes()[group.front()]) : nullptr;
  if (twin == nullptr) return {group, {}};
  // The node looks right, so what it was given may be at fault.
  if (Blame found = wrong_inputs(*twin, test, group.front(), alignment); !found.nodes.empty()) return found;
  if (Blame found = earlier_scales(step.model, test, group.front()); !found.nodes.empty()) return found;
  return {
      group,
      {"nothing that can be seen, so the fault is in a folded weight, or lies earlier and passes the limit only here"}};
}

}  // namespace twinrun
