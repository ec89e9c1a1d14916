// The paired bootstrap, which estimates how much of a difference in scores is due to the choice of samples.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace twinrun {

// How many times each sample counts.
using Weights = std::span<const uint32_t>;

// Computes the metrics of one set of predictions for any weights. Thread-safe.
struct Scorer {
  std::vector<std::string> names;
  std::function<std::vector<double>(Weights)> values;  // NaN where the samples hold nothing to measure.
  // Curves for unit weights, in the form of Scores::curves.
  std::map<std::string, std::vector<double>> curves;
};

struct Interval {
  double low = 0;
  double high = 0;
};

// For each scorer after the first and each of its metrics, returns the 95% percentile interval of its value minus the
// first scorer's. All scorers get the same samples, drawn with replacement. The interval is NaN for a metric that the
// first scorer lacks.
std::vector<std::vector<Interval>> paired_intervals(const std::vector<Scorer>& scorers, size_t samples, size_t draws,
                                                    uint64_t seed);

// Interpolates linearly between ranks, as NumPy does. `sorted` must not be empty.
double quantile(std::span<const double> sorted, double share);

}  // namespace twinrun
