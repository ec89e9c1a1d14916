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
// What a perturbed run really rounds, as a converter does. All else moves at random.
enum class Really : unsigned {
  int8_operands = 1,  // The activations that a convolution or a matrix product reads, with one range each.
  int4_weights = 2,   // In blocks, with one range each.
  int8_weights = 4,   // With one scale for each output channel.
  floats = 8,         // Every other value too. Such a run is the yardstick's, and does not depend on its seed.
};

// python/twinrun/workers/noise.py reads the same fields in the same order.
struct Rounding {
  float seed = 0;      // A whole number below 2^24.
  float unit = 0;      // Zero turns all noise off.
  float tiny = 0;      // See smallest_normal().
  float really = 0;    // A sum of Really.
  float overflow = 0;  // An Overflow: what happens to values beyond the range of fp16.

  bool has(Really flag) const { return (static_cast<unsigned>(really) & static_cast<unsigned>(flag)) != 0; }
  bool operator==(const Rounding&) const = default;
};

// What a tensor is to the operator beside it. Weights have their output channels on their first or their last axis.
enum class SiteRole { result, operand, weights_by_first_axis, weights_by_last_axis };

// What one Perturb node is told about the tensor that passes through it.
struct NoiseSite {
  float id = 0;
  float terms = 0;     // How many products are summed into each element.
  float absolute = 0;  // 1 for functions whose kernels have an absolute error, such as Sigmoid.
  float step = 0;      // The scale with which the tensor is quantized; negative if it is chosen at run time.
  float role = 0;      // A SiteRole.
};

// The number formats of a converted model.
struct Conversion {
  Precision floats = Precision::fp32;
  Precision weights = Precision::fp32;  // It counts only if it is int8 or int4.
  bool has_int8_operands = false;

  auto operator<=>(const Conversion&) const = default;
};

// As in "fp16", "int8" or "int4 weights". Recordings store this name.
std::string to_string(const Conversion& conversion);

Rounding make_rounding(Precision precision, uint64_t seed);
// A run in fp16 whose weights are really rounded to int8 or int4.
Rounding weight_rounding(Precision weights, uint64_t seed);
// The run that rounds as a plain converter would.
Rounding plain_rounding(const Conversion& conversion);
Tensor to_tensor(const Rounding& rounding);

}  // namespace twinrun
