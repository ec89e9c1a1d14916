// Measures the difference between two tensors in one pass.
#pragma once

#include <cmath>

#include "twinrun/tensor.h"

namespace twinrun {

// An element is out of bounds when |test - reference| > atol + rtol * |reference|.
struct Bounds {
  double atol = INFINITY;
  double rtol = 0;
};

// Sums and extremes are over the positions where both sides are finite.
struct Statistics {
  size_t count = 0;
  double error_squares = 0;
  double reference_squares = 0;
  double test_squares = 0;
  double max_abs_error = 0;
  size_t max_abs_index = 0;
  double max_rel_error = 0;  // Over the positions where the reference is not zero.
  size_t max_rel_index = 0;
  double reference_min = INFINITY;
  double reference_max = -INFINITY;
  size_t out_of_bounds = 0;      // Unequal values that are not finite are counted here too.
  size_t nonfinite_equal = 0;    // NaN on both sides, or the same infinity.
  size_t nonfinite_unequal = 0;  // NaN or infinity on one side, and something else on the other.
  size_t first_nonfinite_unequal = 0;

  // The largest magnitude in the reference; zero if it has no finite value.
  double reference_peak() const;
  double cosine() const;
  double relative_l2() const;
  double snr_db() const;
};

// The tensors must have the same number of elements, and may have any types. 64-bit integers are subtracted exactly,
// not as doubles.
Statistics statistics(const Tensor& reference, const Tensor& test, const Bounds& bounds = {});

// Adds `part` to `total`, except for the largest errors and all indices, which the caller must merge.
void accumulate(Statistics& total, const Statistics& part);

// The number of rows along the last axis whose argmax differs between the two tensors.
size_t top1_changes(const Tensor& reference, const Tensor& test);

}  // namespace twinrun
