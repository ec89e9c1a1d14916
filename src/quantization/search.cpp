#include "quantization/search.h"

#include <algorithm>

namespace twinrun {

std::optional<Reverted> fewest_to_revert(const std::vector<size_t>& ranked, size_t most,
                                         const std::function<bool(const Reverted&)>& is_enough) {
  // Each attempt to remove a layer costs a pass over the data, so their number is limited.
  constexpr size_t most_taken_out = 6;
  const auto first = [&](size_t count) {
    return Reverted(ranked.begin(), ranked.begin() + static_cast<ptrdiff_t>(count));
  };
  size_t too_few = 0;
  size_t enough = 1;
  for (; too_few < most && !is_enough(first(enough)); enough = std::min(2 * enough, most)) too_few = enough;
  if (too_few == most) return std::nullopt;
  while (enough - too_few > 1) {
    const size_t middle = (too_few + enough) / 2;
    (is_enough(first(middle)) ? enough : too_few) = middle;
  }
  Reverted reverted = first(enough);
  // The bisection has shown that the last layer of the prefix is needed.
  for (size_t tries = 1; tries < enough && tries <= most_taken_out; ++tries) {
    const size_t place = enough - 1 - tries;
    reverted.erase(ranked[place]);
    if (!is_enough(reverted)) reverted.insert(ranked[place]);
  }
  return reverted;
}

}  // namespace twinrun
