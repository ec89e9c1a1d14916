#include "metrics/weight_sums.h"

#include <algorithm>
#include <cstdint>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "metrics/weight_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace twinrun::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Without their signs, the bits of floats are in the order of the magnitudes, and a NaN is the largest.
void find_peaks(const float* values, size_t block_size, float* peaks, size_t count) {
  const hn::ScalableTag<float> floats;
  const hn::RebindToSigned<decltype(floats)> bits;
  for (size_t block = 0; block < count; ++block, values += block_size) {
    auto peak = hn::Zero(bits);
    for (size_t i = 0; i < block_size; i += hn::Lanes(floats))
      peak = hn::Max(peak, hn::BitCast(bits, hn::Abs(hn::LoadN(floats, values + i, block_size - i))));
    peaks[block] = hwy::BitCastScalar<float>(hn::ReduceMax(bits, peak));
  }
}

SquareSums sum_squares(const float* reference, const float* test, size_t count, float least) {
  const hn::ScalableTag<float> floats;
  const auto floor = hn::Set(floats, least);
  auto errors = hn::Zero(floats);
  auto sizes = errors;
  for (size_t i = 0; i < count; i += hn::Lanes(floats)) {
    const auto value = hn::LoadN(floats, test + i, count - i);
    const auto error = hn::Sub(value, hn::LoadN(floats, reference + i, count - i));
    const auto square = hn::Mul(value, value);
    errors = hn::MulAdd(error, error, errors);
    sizes = hn::Add(sizes, hn::IfThenElseZero(hn::FirstN(floats, std::min(count - i, hn::Lanes(floats))),
                                              hn::IfThenElse(hn::Gt(square, floor), square, floor)));
  }
  return {hn::ReduceSum(floats, errors), hn::ReduceSum(floats, sizes)};
}

}  // namespace twinrun::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun {

HWY_EXPORT(find_peaks);
HWY_EXPORT(sum_squares);

void block_peaks(std::span<const float> values, size_t block_size, std::span<float> peaks) {
  const size_t count = std::min(peaks.size(), values.size() / block_size);
  HWY_DYNAMIC_DISPATCH(find_peaks)(values.data(), block_size, peaks.data(), count);
}

SquareSums square_sums(std::span<const float> reference, std::span<const float> test, float smallest) {
  const size_t count = std::min(reference.size(), test.size());
  return HWY_DYNAMIC_DISPATCH(sum_squares)(reference.data(), test.data(), count, smallest * smallest);
}

}  // namespace twinrun
#endif
