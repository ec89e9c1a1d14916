#include "core/rounding.h"

#include <algorithm>

#include "core/random.h"

namespace twinrun {

double rounding_unit(Precision precision) {
  switch (precision) {
    case Precision::fp64: return 0x1p-52;
    case Precision::fp32: return 0x1p-23;
    case Precision::bf16: return 0x1p-8;
    default: return 0x1p-11;
  }
}

double smallest_normal(Precision precision) {
  if (precision == Precision::fp16 || is_integer(precision)) return 0x1p-14;
  // Kernels flush subnormal values to zero, so the whole subnormal range counts as one rounding.
  return 0x1p-126 / rounding_unit(precision);
}

Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::float64: return Precision::fp64;
    case DType::float16: return Precision::fp16;
    case DType::bfloat16: return Precision::bf16;
    default: return Precision::fp32;
  }
}

std::string to_string(const Conversion& conversion) {
  const std::string floats(to_string(conversion.floats));
  if (!is_integer(conversion.weights)) return conversion.has_int8_operands ? "int8 activations" : floats;
  const std::string weights(to_string(conversion.weights));
  return weights + (conversion.has_int8_operands ? "" : " weights") +
         (conversion.floats > Precision::fp16 ? " in " + floats : "");
}

namespace {

float integer_flags(Precision weights, bool has_int8_operands) {
  const auto flag = [](bool is_set, Really value) { return is_set ? static_cast<float>(value) : 0; };
  return flag(has_int8_operands, Really::int8_operands) + flag(weights == Precision::int4, Really::int4_weights) +
         flag(weights == Precision::int8, Really::int8_weights);
}

}  // namespace

Rounding make_rounding(Precision precision, uint64_t seed) {
  return {.seed = static_cast<float>(Random(seed).next() >> 40),
          .unit = static_cast<float>(rounding_unit(precision)),
          .tiny = static_cast<float>(smallest_normal(precision)),
          .really = integer_flags(precision, is_integer(precision))};
}

Rounding weight_rounding(Precision weights, uint64_t seed) {
  Rounding rounding = make_rounding(Precision::fp16, seed);
  rounding.really = integer_flags(weights, false);
  return rounding;
}

Rounding plain_rounding(const Conversion& conversion) {
  // A quantized model may keep its other layers in fp16.
  Rounding rounding = make_rounding(std::max(conversion.floats, Precision::fp16), 0);
  if (conversion.floats == Precision::tf32) rounding = make_rounding(Precision::tf32, 0);
  rounding.really =
      integer_flags(conversion.weights, conversion.has_int8_operands) + static_cast<float>(Really::floats);
  return rounding;
}

Tensor to_tensor(const Rounding& rounding) {
  return Tensor::copy_of(DType::float32, {sizeof(Rounding) / sizeof(float)}, &rounding);
}

}  // namespace twinrun
