#include "common/noise.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "common/noise_kernels.h"
#include "core/arrays.h"
#include "core/median.h"
#include "core/random.h"

namespace twinrun {
namespace {

// A large tensor's median is estimated from evenly spaced elements, roughly this many. It only scales the noise, so a
// rough value is enough, and reading every element would cost more than perturbing it.
constexpr size_t median_sample_size = 127;
// The rounding errors of n additions partly cancel, so their total grows as sqrt(n). That figure is divided by this,
// since kernels add in blocks and vector lanes, which loses far less than one running sum does.
constexpr double summation_error_divisor = 16;
// DynamicQuantizeLinear spreads a tensor's range, widened to include zero, over the 256 levels of uint8.
constexpr double dynamic_quantization_steps = 255;
// A step that is longer by up to this share rounds every value anew, and about as coarsely.
constexpr double most_step_stretch = 0.1;
template <typename T>
double median_magnitude(std::span<const T> values) {
  // An odd stride does not keep landing in the same column when the last axis is a power of two.
  const size_t stride = (values.size() / median_sample_size) | 1;
  std::vector<double> sample;
  for (size_t i = 0; i < values.size(); i += stride) {
    if (std::isfinite(values[i])) sample.push_back(std::abs(values[i]));
  }
  return upper_median(std::move(sample));
}

template <typename T>
std::pair<double, double> range_with_zero(std::span<const T> values) {
  T low = 0;
  T high = 0;
  for (const T value : values) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return {low, high};
}

template <typename T>
Amplitude amplitude_of(std::span<const T> values, DType stored, const Rounding& rounding, const NoiseSite& site) {
  // The model's own rounding moves a value by half a step at most.
  const double steps = rounding.has(Really::floats) ? 0.5 : 1;
  if (site.step > 0) return {.absolute = steps * site.step};
  if (site.step < 0) {
    const auto [low, high] = range_with_zero(values);
    return {.absolute = steps * (high - low) / dynamic_quantization_steps};
  }
  const Precision own = precision_of(stored);
  Amplitude amplitude{.relative = std::max<double>(rounding.unit, rounding_unit(own)),
                      .floor = std::max<double>(rounding.tiny, smallest_normal(own))};
  // Kernels accumulate sums and evaluate functions in fp32, even when the tensors are narrower.
  const double accumulator_unit = std::min(amplitude.relative, rounding_unit(Precision::fp32));
  amplitude.absolute = site.absolute * accumulator_unit;
  if (site.terms > 0) {
    const double summation_error = accumulator_unit * std::sqrt(site.terms) / summation_error_divisor;
    amplitude.relative += summation_error;
    amplitude.absolute += summation_error * median_magnitude(values);
  }
  // Above this magnitude one rounding exceeds 1, so being a whole number is no sign of being exact.
  amplitude.exact_up_to = 1 / amplitude.relative;
  return amplitude;
}

Random generator_for(const Rounding& rounding, const NoiseSite& site) {
  return Random(Random(static_cast<uint64_t>(rounding.seed) << 32 | static_cast<uint64_t>(site.id)).next());
}

template <typename T>
T on_grid(T value, double step) {
  return step > 0 && std::isfinite(value) ? static_cast<T>(std::nearbyint(value / step) * step) : value;
}

// Returns false if the run does not round this tensor to integers.
template <typename T>
bool round_to_integers(const Tensor& tensor, const Rounding& rounding, const NoiseSite& site, SeenRange& seen,
                       std::span<T> out) {
  const std::span<const T> values = tensor.values<T>();
  const auto role = static_cast<SiteRole>(static_cast<int>(site.role));
  const double stretch =
      rounding.has(Really::floats) ? 1 : 1 + most_step_stretch * generator_for(rounding, site).uniform();
  if (role == SiteRole::operand) {
    double step = 0;
    if (rounding.has(Really::int8_operands)) {
      const auto [low, high] = range_with_zero(values);
      seen = {std::min(seen.low, low), std::max(seen.high, high)};
      step = stretch * (seen.high - seen.low) / dynamic_quantization_steps;
    }
    std::ranges::transform(values, out.begin(), [&](T value) { return on_grid(value, step); });
    return true;
  }
  const size_t rank = tensor.shape().size();
  const bool is_int4 = rounding.has(Really::int4_weights);
  if (role == SiteRole::result || rank < 2 || (!is_int4 && !rounding.has(Really::int8_weights))) return false;
  const bool are_rows = role == SiteRole::weights_by_first_axis;
  const auto channels = static_cast<size_t>(are_rows ? tensor.shape().front() : tensor.shape().back());
  round_weights(values, {channels, are_rows, is_int4, stretch}, out);
  return true;
}

template <typename T>
void perturb_floats(const Tensor& tensor, DType stored, const Rounding& rounding, const NoiseSite& site,
                    SeenRange& seen, std::span<T> out) {
  if (round_to_integers(tensor, rounding, site, seen, out)) return;
  const std::span<const T> values = tensor.values<T>();
  // A value that is stored that coarsely already moves at random, as it does when another kernel computes it.
  if (rounding.has(Really::floats) && site.step == 0 && rounding.unit > rounding_unit(precision_of(stored))) {
    round_floats(values, rounding.unit, rounding.tiny, out);
    return;
  }
  Random random = generator_for(rounding, site);
  const Amplitude amplitude = rounding.unit > 0 ? amplitude_of(values, stored, rounding, site) : Amplitude{};
  move_values(values, amplitude, random, out);
  const auto overflow = static_cast<Overflow>(static_cast<int>(rounding.overflow));
  if (overflow == Overflow::none) return;
  const auto beyond = static_cast<T>(overflow == Overflow::saturates ? largest_fp16 : INFINITY);
  for (T& value : out) {
    if (std::abs(value) > largest_fp16) value = std::copysign(beyond, value);
  }
}

// Moves half of the results of an integer kernel, such as QLinearConv, by one quantization step. The lowest value
// stays, since it usually marks a result that was clamped, as by a fused Relu.
Tensor perturb_quantized(const Tensor& values, const Rounding& rounding, const NoiseSite& site) {
  Random random = generator_for(rounding, site);
  std::vector<double> moved = to_doubles(values);
  const double lowest = values.dtype() == DType::int8 ? -128 : 0;
  // With one in twelve, the error is as large as that of the kernel's own rounding.
  const double reach = rounding.has(Really::floats) ? 6.0 / 11 : 1;
  for (double& value : moved) {
    if (value != lowest) value += std::round(reach * (2 * random.uniform() - 1));
  }
  return from_doubles(values.dtype(), values.shape(), moved);
}

}  // namespace

void perturb(const Tensor& values, const Rounding& rounding, const NoiseSite& site, SeenRange& seen, Tensor& result) {
  if (values.size() == 0) return;
  const DType dtype = values.dtype();
  if (dtype == DType::float32) {
    perturb_floats(values, dtype, rounding, site, seen, result.mutable_values<float>());
  } else if (dtype == DType::float64) {
    perturb_floats(values, dtype, rounding, site, seen, result.mutable_values<double>());
  } else if (is_float(dtype)) {
    Tensor wide = Tensor::empty(DType::float32, values.shape());
    perturb_floats(astype(values, DType::float32), dtype, rounding, site, seen, wide.mutable_values<float>());
    std::memcpy(result.mutable_data(), astype(wide, dtype).data(), result.nbytes());
  } else {
    const bool is_quantized = site.step > 0 && rounding.unit > 0 && (dtype == DType::int8 || dtype == DType::uint8);
    std::memcpy(result.mutable_data(), (is_quantized ? perturb_quantized(values, rounding, site) : values).data(),
                result.nbytes());
  }
}

}  // namespace twinrun
