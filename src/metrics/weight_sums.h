// The sums that must keep up with a disk, since they go through all weights of a model.
#pragma once

#include <cstddef>
#include <span>

namespace twinrun {

// The largest magnitude in each block of so many values.
void block_peaks(std::span<const float> values, size_t block_size, std::span<float> peaks);

struct SquareSums {
  double error = 0;  // Of the differences.
  double size = 0;   // Of the test side's values, each taken to be at least `smallest`.
};

// The sums are of floats, and so only good for a few digits.
SquareSums square_sums(std::span<const float> reference, std::span<const float> test, float smallest);

}  // namespace twinrun
