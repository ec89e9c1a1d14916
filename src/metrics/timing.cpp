#include "metrics/timing.h"

#include <algorithm>
#include <cmath>

namespace twinrun {

Interval median_interval(std::vector<double> values) {
  std::ranges::sort(values);
  // How many values lie below the median is binomial. So many at each end may be left out.
  const auto count = static_cast<double>(values.size());
  size_t outside = 0;
  double log_chance = -count * std::log(2.0);
  for (double tail = std::exp(log_chance); tail <= 0.025; tail += std::exp(log_chance)) {
    const auto below = static_cast<double>(outside++);
    log_chance += std::log((count - below) / (below + 1));
  }
  return outside == 0 ? Interval{NAN, NAN} : Interval{values[outside - 1], values[values.size() - outside]};
}

}  // namespace twinrun
