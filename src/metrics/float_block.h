// The vector kernel behind statistics().
#pragma once

#include <cstddef>

namespace twinrun {

struct BlockSums {
  double error_squares = 0;
  double reference_squares = 0;
  double test_squares = 0;
  float max_abs_error = 0;
  float max_rel_error = 0;
  float reference_min = 0;
  float reference_max = 0;
  size_t out_of_bounds = 0;
};

inline constexpr size_t float_block_multiple = 64;

// `count` is a multiple of float_block_multiple. A NaN or an infinity shows as a sum that is not finite.
BlockSums sum_float_block(const float* reference, const float* test, size_t count, float atol, float rtol);

}  // namespace twinrun
