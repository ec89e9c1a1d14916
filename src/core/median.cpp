#include "core/median.h"

#include <algorithm>
#include <cmath>

namespace twinrun {
namespace {

// Reorders the values so that none before the returned position is larger than the value there.
std::vector<double>::iterator partition_at_middle(std::vector<double>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return middle;
}

}  // namespace

double median(std::vector<double> values) {
  if (values.empty()) return NAN;
  const auto middle = partition_at_middle(values);
  if (values.size() % 2 == 1) return *middle;
  return std::lerp(*std::max_element(values.begin(), middle), *middle, 0.5);
}

double upper_median(std::vector<double> values) { return values.empty() ? 0 : *partition_at_middle(values); }

}  // namespace twinrun
