#include "diagnosis/locate/neighbours.h"

#include <algorithm>
#include <set>

#include "graph/describe.h"

namespace twinrun {
namespace {

constexpr size_t most_drawn_culprits = 8;
constexpr int drawn_steps = 2;
constexpr size_t most_in_a_step = 3;

// The producers of a node's inputs if `backwards`, and otherwise the consumers of its outputs.

std::vector<size_t> linked(const graph::Model& model, size_t node, bool backwards) {
  std::vector<size_t> nodes;
  for (const std::string& tensor : backwards ? model.nodes()[node].reads : model.nodes()[node].outputs) {
    if (!backwards) std::ranges::copy(model.consumers(tensor), std::back_inserter(nodes));
    if (const auto producer = model.producer(tensor); backwards && producer && !model.is_constant(tensor))
      nodes.push_back(*producer);
  }
  return nodes;
}

}  // namespace

Diagram among_neighbours(const graph::Model& model, const std::vector<std::string>& names) {
  const auto is_culprit = [&](size_t node) { return std::ranges::count(names, model.nodes()[node].name) > 0; };
  std::set<size_t> culprits;
  for (size_t node = 0; node < model.nodes().size() && culprits.size() < most_drawn_culprits; ++node) {
    if (is_culprit(node)) culprits.insert(node);
  }
  std::set<size_t> shown = culprits;
  for (const bool backwards : {true, false}) {
    std::set<size_t> edge = culprits;
    for (int step = 0; step < drawn_steps; ++step) {
      for (const size_t node : std::exchange(edge, {})) {
        for (const size_t next : linked(model, node, backwards)) {
          if (edge.size() < most_in_a_step && shown.insert(next).second) edge.insert(next);
        }
      }
    }
  }
  Diagram diagram;
  for (const size_t node : shown) {
    DiagramNode& drawn = diagram.nodes.emplace_back(graph::describe(model, node), is_culprit(node));
    for (const size_t input : linked(model, node, true)) {
      if (shown.contains(input))
        drawn.inputs.push_back(static_cast<size_t>(std::distance(shown.begin(), shown.find(input))));
    }
  }
  return diagram;
}

}  // namespace twinrun
