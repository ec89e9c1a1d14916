#include "diagnosis/locate/shrink.h"

#include <algorithm>

#include "verdict/policy.h"

namespace twinrun {
namespace {

using graph::NodeSet;
using Fails = std::function<bool(const NodeSet&)>;

NodeSet slice(const NodeSet& nodes, size_t first, size_t end) {
  return {nodes.begin() + static_cast<ptrdiff_t>(first), nodes.begin() + static_cast<ptrdiff_t>(end)};
}

// The smallest count in [low, high] for which `holds` is true. It must be true for `high`.
size_t fewest(size_t low, size_t high, const std::function<bool(size_t)>& holds) {
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return high;
}

// When neither half fails alone, the fault lies across the middle, most often in a fusion of neighbouring nodes. This
// grows a window around the middle until it fails, and then trims both of its ends.
NodeSet around_middle(const NodeSet& nodes, const Fails& fails) {
  const size_t middle = nodes.size() / 2;
  const auto window = [&](size_t before, size_t after) { return slice(nodes, middle - before, middle + after); };
  size_t before = 0;
  size_t after = 0;
  for (size_t reach = 2;; reach *= 3) {
    before = std::min(reach, middle);
    after = std::min(reach, nodes.size() - middle);
    if (fails(window(before, after))) break;
    if (before + after == nodes.size()) return {};
  }
  after = fewest(1, after, [&](size_t count) { return fails(window(before, count)); });
  before = fewest(1, before, [&](size_t count) { return fails(window(count, after)); });
  return window(before, after);
}

// Removes the nodes that merely lie between the faulty ones in graph order, as those of a parallel branch do.
NodeSet prune(NodeSet nodes, const Fails& fails) {
  for (size_t chunk = nodes.size(); chunk > 1;) {
    chunk = (chunk + 3) / 4;
    if (nodes.size() / chunk > policy::largest_culprit_group) break;
    for (size_t first = 1; first + 1 < nodes.size();) {
      NodeSet rest = slice(nodes, 0, first);
      std::ranges::copy(slice(nodes, std::min(first + chunk, nodes.size() - 1), nodes.size()),
                        std::back_inserter(rest));
      if (fails(rest)) {
        nodes = rest;
      } else {
        first += chunk;
      }
    }
  }
  return nodes;
}

}  // namespace

NodeSet shrink(NodeSet nodes, const Fails& fails) {
  while (nodes.size() > 1) {
    const NodeSet front = slice(nodes, 0, nodes.size() / 2);
    const NodeSet back = slice(nodes, nodes.size() / 2, nodes.size());
    if (fails(front)) {
      nodes = front;
    } else if (fails(back)) {
      nodes = back;
    } else {
      return prune(around_middle(nodes, fails), fails);
    }
  }
  return !nodes.empty() && fails(nodes) ? nodes : NodeSet{};
}

}  // namespace twinrun
