#include "common/noise_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

namespace twinrun {
namespace {

// Symmetric int8 quantization maps a tensor's largest magnitude to the level 127.
constexpr double symmetric_int8_steps = 127;
// Converters to 4 bits give this many weights one range, with 16 levels.
constexpr size_t int4_block_size = 32;
constexpr double int4_steps = 15;
// Each block of elements reads its random numbers from a fixed table, starting at a random offset. That loop
// vectorises, and is several times faster than calling a generator for each element.
constexpr size_t block_size = 1024;
constexpr size_t table_starts = 1 << 15;

const float* random_block(Random& random) {
  static const std::vector<float> table = [] {
    Random source(1);
    std::vector<float> values(table_starts + block_size);
    for (float& value : values) value = static_cast<float>(2 * source.uniform() - 1);
    return values;
  }();
  return &table[random.next() % table_starts];
}

template <typename T>
[[gnu::always_inline]] inline void move_block(const T* __restrict in, const float* __restrict random, size_t count,
                                              const Amplitude& amplitude, T* __restrict out) {
  const auto relative = static_cast<T>(amplitude.relative);
  const auto floor = static_cast<T>(amplitude.floor);
  const auto absolute = static_cast<T>(amplitude.absolute);
  const auto exact_up_to = static_cast<T>(amplitude.exact_up_to);
  for (size_t i = 0; i < count; ++i) {
    const T magnitude = std::abs(in[i]);
    const T moved = in[i] + static_cast<T>(random[i]) * (relative * (magnitude > floor ? magnitude : floor) + absolute);
    // Rounding keeps zeros and signs: a value pushed below zero would turn a later Log or Sqrt into NaN.
    const T same_sign = std::copysign(moved, in[i]);
    const bool rounds = (magnitude > exact_up_to) | (magnitude != std::trunc(magnitude));
    const bool moves = rounds & (std::abs(moved) <= std::numeric_limits<T>::max());
    out[i] = moves ? same_sign : in[i];
  }
}

template <typename T>
using Bits = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;

// A compiler may not reorder a search for the largest float. The bits of floats that are not negative have their order.
template <typename T>
struct Range {
  Bits<T> below = 0;
  Bits<T> above = 0;

  [[gnu::always_inline]] void add(T value) {
    const auto bits = std::bit_cast<Bits<T>>(value);
    const Bits<T> magnitude = bits & std::numeric_limits<Bits<T>>::max();
    const Bits<T> finite =
        bits & -static_cast<Bits<T>>(magnitude < std::bit_cast<Bits<T>>(std::numeric_limits<T>::infinity()));
    const Bits<T> negated = finite ^ std::numeric_limits<Bits<T>>::min();
    below = negated > below ? negated : below;
    above = finite > above ? finite : above;
  }

  [[gnu::always_inline]] T step(const WeightGrid& grid) const {
    const double low = std::bit_cast<T>(below);
    const double high = std::bit_cast<T>(above);
    return static_cast<T>(grid.stretch * (grid.is_int4 ? (low + high) * (1 / int4_steps)
                                                       : std::max(low, high) * (1 / symmetric_int8_steps)));
  }
};

template <typename T>
[[gnu::always_inline]] inline T on_steps(T value, T step) {
  const T rounded = std::rint(value / step) * step;
  return std::abs(rounded) <= std::numeric_limits<T>::max() ? rounded : value;
}

template <typename T>
[[gnu::always_inline]] inline void round_group(const T* __restrict in, size_t count, const WeightGrid& grid,
                                               T* __restrict out) {
  Range<T> range;
#pragma GCC unroll 1
  for (size_t i = 0; i < count; ++i) range.add(in[i]);
  const T step = range.step(grid);
  for (size_t i = 0; i < count; ++i) out[i] = on_steps(in[i], step);
}

template <typename T>
[[gnu::always_inline]] inline void round_rows(const T* in, size_t length, const WeightGrid& grid, T* out) {
  for (size_t row = 0; row < grid.channels; ++row, in += length, out += length) {
    size_t at = 0;
    for (; grid.is_int4 && at + int4_block_size <= length; at += int4_block_size)
      round_group(in + at, int4_block_size, grid, out + at);
    if (at < length) round_group(in + at, length - at, grid, out + at);
  }
}

template <typename T>
[[gnu::always_inline]] inline void round_columns(const T* __restrict in, size_t length, const WeightGrid& grid,
                                                 T* __restrict out) {
  const size_t width = grid.channels;
  const size_t block = grid.is_int4 ? int4_block_size : length;
  std::vector<Range<T>> ranges;
  std::vector<T> steps(width);
  for (size_t first = 0; first < length; first += block) {
    const size_t end = std::min(first + block, length);
    ranges.assign(width, {});
    for (size_t row = first; row < end; ++row) {
      for (size_t i = 0; i < width; ++i) ranges[i].add(in[row * width + i]);
    }
    for (size_t i = 0; i < width; ++i) steps[i] = ranges[i].step(grid);
    for (size_t row = first; row < end; ++row) {
      for (size_t i = 0; i < width; ++i) out[row * width + i] = on_steps(in[row * width + i], steps[i]);
    }
  }
}

#if defined(__x86_64__)
template <typename Loop>
[[gnu::target("avx2")]] void with_avx2(const Loop& loop) {
  loop();
}
#endif

// The loop must be inlined, and so is compiled for each set of instructions.
template <typename Loop>
void vectorized(const Loop& loop) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    with_avx2(loop);
    return;
  }
#endif
  loop();
}

}  // namespace

template <typename T>
void move_values(std::span<const T> values, const Amplitude& amplitude, Random& random, std::span<T> out) {
  vectorized([&]() __attribute__((always_inline)) {
    for (size_t at = 0; at < values.size(); at += block_size)
      move_block(&values[at], random_block(random), std::min(block_size, values.size() - at), amplitude, &out[at]);
  });
}

template <typename T>
void round_weights(std::span<const T> values, const WeightGrid& grid, std::span<T> out) {
  vectorized([&]() __attribute__((always_inline)) {
    const size_t length = values.size() / grid.channels;
    grid.are_rows ? round_rows(values.data(), length, grid, out.data())
                  : round_columns(values.data(), length, grid, out.data());
  });
}

template <typename T>
void round_floats(std::span<const T> values, double unit, double tiny, std::span<T> out) {
  vectorized([=, least = static_cast<T>(tiny), share = static_cast<T>(2 * unit)]() __attribute__((always_inline)) {
    constexpr auto exponent = std::bit_cast<Bits<T>>(std::numeric_limits<T>::infinity());
    for (size_t i = 0; i < values.size(); ++i) {
      const T magnitude = std::abs(values[i]) > least ? std::abs(values[i]) : least;
      out[i] = on_steps(values[i], share * std::bit_cast<T>(std::bit_cast<Bits<T>>(magnitude) & exponent));
    }
  });
}

template void move_values(std::span<const float>, const Amplitude&, Random&, std::span<float>);
template void move_values(std::span<const double>, const Amplitude&, Random&, std::span<double>);
template void round_weights(std::span<const float>, const WeightGrid&, std::span<float>);
template void round_weights(std::span<const double>, const WeightGrid&, std::span<double>);
template void round_floats(std::span<const float>, double, double, std::span<float>);
template void round_floats(std::span<const double>, double, double, std::span<double>);

}  // namespace twinrun
