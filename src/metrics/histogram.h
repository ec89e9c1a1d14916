// Collects a tensor's values over many samples in fixed memory, and chooses from them the range that int8 should cover.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace twinrun {

// A histogram with 128 bins for each power of two. It needs no range in advance, and the order of the samples does not
// matter.
class Histogram {
 public:
  using Span = std::array<double, 2>;

  // Values that are not finite are only counted.
  void add(std::span<const float> values);
  uint64_t not_finite() const { return not_finite_; }

  // The smallest and the largest value. This and the following ranges are [0, 0] for an empty histogram.
  Span extremes() const;
  // The range that leaves out (100 - percent)% of the values at each end.
  Span percentile(double percent) const;
  // The range whose 8-bit distribution has the least KL divergence from the real one (entropy calibration).
  Span least_divergence() const;
  // The range with the least squared error of rounding and clipping together.
  Span least_squares() const;

 private:
  struct Bin {
    double low = 0;
    double high = 0;
    double count = 0;
  };
  // The bins that are not empty, in ascending order, with their edges clamped to the extremes.
  std::vector<Bin> bins() const;

  std::vector<uint64_t> counts_;
  uint64_t not_finite_ = 0;
  float min_ = INFINITY;
  float max_ = -INFINITY;
};

}  // namespace twinrun
