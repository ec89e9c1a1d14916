#include "metrics/weight_sums.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>

// A compiler may not reorder a sum of floats, so these loops keep one for each lane of a vector.
#if defined(__x86_64__)
#define TWINRUN_VECTORIZED [[gnu::target_clones("avx2", "default")]]
#else
#define TWINRUN_VECTORIZED
#endif

namespace twinrun {
namespace {

constexpr size_t lanes = 32;

// Without their signs, the bits of floats are in the order of the magnitudes.
TWINRUN_VECTORIZED void find_peaks(const float* values, size_t block_size, float* peaks, size_t count) {
  for (size_t block = 0; block < count; ++block, values += block_size) {
    int32_t peak = 0;
    for (size_t i = 0; i < block_size; ++i) peak = std::max(peak, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
    peaks[block] = std::bit_cast<float>(peak);
  }
}

TWINRUN_VECTORIZED SquareSums sum_squares(const float* reference, const float* test, size_t count, float least) {
  std::array<float, lanes> errors{};
  std::array<float, lanes> sizes{};
  const auto add = [&](size_t lane, size_t at) {
    const float square = test[at] * test[at];
    errors[lane] += (test[at] - reference[at]) * (test[at] - reference[at]);
    sizes[lane] += square > least ? square : least;
  };
  size_t at = 0;
  for (; at + lanes <= count; at += lanes) {
    for (size_t lane = 0; lane < lanes; ++lane) add(lane, at + lane);
  }
  for (; at < count; ++at) add(0, at);
  return {std::reduce(errors.begin(), errors.end(), 0.0), std::reduce(sizes.begin(), sizes.end(), 0.0)};
}

}  // namespace

void block_peaks(std::span<const float> values, size_t block_size, std::span<float> peaks) {
  find_peaks(values.data(), block_size, peaks.data(), std::min(peaks.size(), values.size() / block_size));
}

SquareSums square_sums(std::span<const float> reference, std::span<const float> test, float smallest) {
  return sum_squares(reference.data(), test.data(), std::min(reference.size(), test.size()), smallest * smallest);
}

}  // namespace twinrun
