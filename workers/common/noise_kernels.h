// The loops of the noise model that go through whole tensors. They are also a library of their own, which
// python/twinrun/workers/noise.py loads, and so use nothing of twinrun's but headers.
#pragma once

#include <cstddef>
#include <span>

#include "core/random.h"

namespace twinrun {

// An element x moves by up to relative * max(|x|, floor) + absolute.
struct Amplitude {
  double relative = 0;
  double floor = 0;
  double absolute = 0;
  // Whole numbers up to this magnitude are left unchanged. Indices, categories and sentinels that are stored as floats
  // are exact, and the smallest change to one would alter the result of a later Floor, Cast or Equal.
  double exact_up_to = 0;
};

struct WeightGrid {
  size_t channels = 0;
  bool are_rows = true;  // Otherwise the channels lie on the last axis.
  bool is_int4 = false;
  double stretch = 1;  // Each step is this much longer than a converter's.
};

// T is float or double. The input and the output must not overlap.
template <typename T>
void move_values(std::span<const T> values, const Amplitude& amplitude, Random& random, std::span<T> out);
template <typename T>
void round_weights(std::span<const T> values, const WeightGrid& grid, std::span<T> out);
// To a float type with this unit of rounding, whose normal numbers start at `tiny`.
template <typename T>
void round_floats(std::span<const T> values, double unit, double tiny, std::span<T> out);

}  // namespace twinrun
