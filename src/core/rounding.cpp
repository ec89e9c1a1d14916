#include "core/rounding.h"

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

Rounding make_rounding(Precision precision, uint64_t seed) {
  const Integers integers = !is_integer(precision)         ? Integers::none
                            : precision == Precision::int8 ? Integers::int8
                                                           : Integers::int4;
  return {.seed = static_cast<float>(Random(seed).next() >> 40),
          .unit = static_cast<float>(rounding_unit(precision)),
          .tiny = static_cast<float>(smallest_normal(precision)),
          .integers = static_cast<float>(integers)};
}

Tensor to_tensor(const Rounding& rounding) {
  return Tensor::copy_of(DType::float32, {sizeof(Rounding) / sizeof(float)}, &rounding);
}

}  // namespace twinrun
