#include "layers/stages.h"

#include <algorithm>

namespace twinrun {
namespace {

using ByName = std::unordered_map<std::string, size_t>;

// Each node's place, counted from 1. A name that several nodes have gets 0.
ByName places_by_name(const Trace& trace) {
  ByName places;
  for (size_t index = 0; index < trace.nodes().size(); ++index) {
    if (trace.nodes()[index].is_output) continue;
    if (const auto [entry, is_new] = places.try_emplace(trace.nodes()[index].name, index + 1); !is_new)
      entry->second = 0;
  }
  return places;
}

ByName stages_in(const Trace& trace, ByName of_nodes) {
  ByName stages;
  for (const TracedNode& node : trace.nodes()) {
    size_t stage = node.is_output ? 0 : of_nodes[node.name];
    for (const std::string& read : node.reads) stage = std::max(stage, stages[read]);
    for (const std::string& result : node.results) stages[result] = stage;
  }
  return stages;
}

}  // namespace

Stages::Stages(const Trace& reference, const Trace& test, const Anchors& anchors) {
  if (anchors.empty() || !reference.has_wiring() || !test.has_wiring()) return;
  ByName our_places = places_by_name(test);
  ByName their_places = places_by_name(reference);
  ByName our_nodes;
  ByName their_nodes;
  for (const auto& [ours, theirs] : anchors) {
    // Layers that the test side has joined into one share the place of the first.
    if (our_places[ours] > 0 && their_places[theirs] > 0)
      their_nodes[theirs] = our_nodes.try_emplace(ours, their_places[theirs]).first->second;
  }
  ours_ = stages_in(test, our_nodes);
  theirs_ = stages_in(reference, their_nodes);
  std::set<size_t> begun = {0};
  for (const TracedNode& node : test.nodes()) {
    for (const std::string& result : node.results) {
      if (test.find(result) != nullptr && begun.insert(ours_.at(result)).second) firsts_.insert(result);
    }
  }
}

bool Stages::are_same(const std::string& test, const std::string& reference) const {
  const auto ours = ours_.find(test);
  const auto theirs = theirs_.find(reference);
  return ours == ours_.end() || theirs == theirs_.end() || ours->second == theirs->second;
}

}  // namespace twinrun
