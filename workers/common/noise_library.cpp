// The noise kernels for float32, as python/twinrun/workers/noise_kernels.py calls them. All take the same arguments.
#include <cstdint>

#include "common/noise_kernels.h"

extern "C" {

[[gnu::visibility("default")]] void twinrun_move_values(const float* in, size_t count, const double* numbers,
                                                        float* out) {
  twinrun::Random random(static_cast<uint64_t>(numbers[4]));
  twinrun::move_values<float>({in, count}, {numbers[0], numbers[1], numbers[2], numbers[3]}, random, {out, count});
}

[[gnu::visibility("default")]] void twinrun_round_rows(const float* in, size_t count, const double* numbers,
                                                       float* out) {
  twinrun::round_weights<float>({in, count}, {static_cast<size_t>(numbers[0]), true, numbers[1] != 0, numbers[2]},
                                {out, count});
}

[[gnu::visibility("default")]] void twinrun_round_floats(const float* in, size_t count, const double* numbers,
                                                         float* out) {
  twinrun::round_floats<float>({in, count}, numbers[0], numbers[1], {out, count});
}
}
