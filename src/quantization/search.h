// Searches for a small set of layers to revert to fp32.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

namespace twinrun {

// The indices of the nodes that go back to fp32.
using Reverted = std::set<size_t>;

// `ranked` lists the most sensitive layer first, and `is_enough` must be false for the empty set. The search doubles
// the length of a prefix of the list until it is enough, bisects for the shortest such prefix, and then removes members
// that are not needed. Returns nothing if the first `most` layers are not enough.
std::optional<Reverted> fewest_to_revert(const std::vector<size_t>& ranked, size_t most,
                                         const std::function<bool(const Reverted&)>& is_enough);

}  // namespace twinrun
