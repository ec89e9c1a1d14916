// What rounding does at each precision, and the message that asks a worker to imitate it.
#pragma once

#include <cstdint>

#include "twinrun/tensor.h"

namespace twinrun {

inline bool is_integer(Precision precision) { return precision >= Precision::int8; }

// The relative error of one rounding. An int8 or int4 run keeps its other layers in fp16.
double rounding_unit(Precision precision);
// Below this magnitude the error of a rounding no longer shrinks.
double smallest_normal(Precision precision);
Precision precision_of(DType dtype);

inline constexpr double largest_fp16 = 65504;

// A perturbed run takes one more input of this name: a Rounding, as a float32 tensor.
inline constexpr const char* noise_input = "twinrun.noise";
inline constexpr const char* noise_domain = "ai.twinrun";

enum class Overflow { none, to_infinity, saturates };
// What is imitated in convolutions and matrix products: int8 results, or those and 4-bit weights too.
enum class Integers { none, int8, int4 };

// python/twinrun/workers/noise.py reads the same fields in the same order.
struct Rounding {
  float seed = 0;      // A whole number below 2^24.
  float unit = 0;      // Zero turns all noise off.
  float tiny = 0;      // See smallest_normal().
  float integers = 0;  // An Integers.
  float overflow = 0;  // An Overflow: what happens to values beyond the range of fp16.
};

// What one Perturb node is told about the tensor that passes through it.
struct NoiseSite {
  float id = 0;
  float terms = 0;     // How many products are summed into each element.
  float absolute = 0;  // 1 for functions whose kernels have an absolute error, such as Sigmoid.
  float step = 0;      // The scale with which the tensor is quantized; negative if it is chosen at run time.
};

Rounding make_rounding(Precision precision, uint64_t seed);
Tensor to_tensor(const Rounding& rounding);

}  // namespace twinrun
