// The fewest layers to return to float.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

namespace twinrun {

using Reverted = std::set<size_t>;

// `ranked` has the most harmful first, and `is_enough` is false for none of them. It tries ever longer beginnings
// of the list, halves its way back to the shortest that is enough, and then takes out members that are not needed.
// Nothing if it takes more than `most`.
std::optional<Reverted> fewest_to_revert(const std::vector<size_t>& ranked, size_t most,
                                         const std::function<bool(const Reverted&)>& is_enough);

}  // namespace twinrun
