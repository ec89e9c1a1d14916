#include "core/number_format.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

// The two codebooks of bitsandbytes, by code. NF4's levels are quantiles of the normal distribution.
constexpr std::array nf4_levels = {-1.0F,       -0.6961928F, -0.5250731F, -0.3949175F, -0.2844414F, -0.1847734F,
                                   -0.0910500F, 0.0F,        0.0795803F,  0.1609302F,  0.2461123F,  0.3379152F,
                                   0.4407098F,  0.5626170F,  0.7229568F,  1.0F};
constexpr std::array fp4_levels = {0.0F, 1 / 192.0F,  2 / 3.0F,  1.0F,  1 / 3.0F,  0.5F,  1 / 6.0F,  0.25F,
                                   0.0F, -1 / 192.0F, -2 / 3.0F, -1.0F, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F};

using Kind = NumberFormat::Kind;

constexpr std::array format_rows = {
    NumberFormat{"float64", "fp64 f64 double", Kind::floating, 64, Precision::fp64, 52, 1023},
    NumberFormat{"float32", "fp32 f32 float", Kind::floating, 32, Precision::fp32, 23, 127},
    NumberFormat{"tf32", "", Kind::floating, 19, Precision::tf32, 10, 127},
    NumberFormat{"float16", "fp16 f16", Kind::floating, 16, Precision::fp16, 10, 15, 65504},
    NumberFormat{"bfloat16", "bf16", Kind::floating, 16, Precision::bf16, 7, 127},
    NumberFormat{"float8e4m3fn", "f8e4m3 float8_e4m3fn", Kind::floating, 8, Precision::int8, 3, 7, 448},
    NumberFormat{"float8e4m3fnuz", "float8_e4m3fnuz", Kind::floating, 8, Precision::int8, 3, 8, 240},
    NumberFormat{"float8e5m2", "f8e5m2 float8_e5m2", Kind::floating, 8, Precision::int8, 2, 15, 57344},
    NumberFormat{"float8e5m2fnuz", "float8_e5m2fnuz", Kind::floating, 8, Precision::int8, 2, 16, 57344},
    NumberFormat{"float4e2m1", "f4e2m1 float4_e2m1fn", Kind::floating, 4, Precision::int4, 1, 1, 6},
    NumberFormat{.name = "nf4", .kind = Kind::codebook, .bits = 4, .precision = Precision::int4, .levels = nf4_levels},
    NumberFormat{.name = "fp4", .kind = Kind::codebook, .bits = 4, .precision = Precision::int4, .levels = fp4_levels},
    NumberFormat{"int32", "i32 int64 i64", Kind::signed_integer, 32, Precision::fp32},
    NumberFormat{"int16", "i16", Kind::signed_integer, 16, Precision::int8},
    NumberFormat{"uint16", "u16", Kind::unsigned_integer, 16, Precision::int8},
    NumberFormat{"int8", "i8", Kind::signed_integer, 8, Precision::int8},
    NumberFormat{"uint8", "u8", Kind::unsigned_integer, 8, Precision::int8},
    NumberFormat{"int7", "", Kind::signed_integer, 7, Precision::int8},
    NumberFormat{"int6", "u6", Kind::signed_integer, 6, Precision::int4},
    NumberFormat{"int5", "", Kind::signed_integer, 5, Precision::int4},
    NumberFormat{"int4", "i4", Kind::signed_integer, 4, Precision::int4},
    NumberFormat{"uint4", "u4", Kind::unsigned_integer, 4, Precision::int4},
    NumberFormat{"int3", "u3", Kind::signed_integer, 3, Precision::int4},
    NumberFormat{"int2", "i2", Kind::signed_integer, 2, Precision::int4},
    NumberFormat{"uint2", "u2", Kind::unsigned_integer, 2, Precision::int4},
    NumberFormat{"int1", "", Kind::signed_integer, 1, Precision::int4},
};

}  // namespace

double NumberFormat::step_at(double value) const {
  if (is_integer()) return 1;
  if (kind == Kind::floating) {
    const int least_exponent = 1 - exponent_bias;
    return std::ldexp(
        1.0, (std::isnormal(value) ? std::max(std::ilogb(value), least_exponent) : least_exponent) - mantissa_bits);
  }
  // A value that is a level itself has come from either side.
  double below = -INFINITY;
  double above = INFINITY;
  constexpr double same_level = 1e-3;
  for (const float level : levels) {
    if (level < value - same_level) below = std::max<double>(below, level);
    if (level > value + same_level) above = std::min<double>(above, level);
  }
  return std::isinf(below) ? above - value : std::isinf(above) ? value - below : (above - below) / 2;
}

double NumberFormat::usual_steps() const {
  // The range of a block of weights spans about this many times their root mean square.
  constexpr double range_in_rms = 6.4;
  if (!is_quantized()) return 0;
  return kind == Kind::floating ? std::ldexp(1.0, mantissa_bits) : std::ldexp(1.0, bits) / range_in_rms;
}

float NumberFormat::level_of(unsigned code) const {
  const unsigned sign_bit = 1U << (bits - 1);
  if (kind == Kind::codebook) return levels[code];
  if (is_integer())
    return static_cast<float>(code) -
           (kind == Kind::signed_integer && code >= sign_bit ? 2.0F * static_cast<float>(sign_bit) : 0);
  const auto exponent = static_cast<int>((code & (sign_bit - 1)) >> mantissa_bits);
  const unsigned mantissa = (code & ((1U << mantissa_bits) - 1)) + (exponent > 0 ? 1U << mantissa_bits : 0);
  const double size = std::ldexp(mantissa, std::max(exponent, 1) - exponent_bias - mantissa_bits);
  return size > largest ? NAN : static_cast<float>(code >= sign_bit ? -size : size);
}

std::span<const NumberFormat> number_formats() { return format_rows; }

const NumberFormat* find_number_format(std::string_view name) {
  const std::string wanted = lowercase(std::string(name));
  const auto* const found = std::ranges::find_if(format_rows, [&](const NumberFormat& row) {
    return row.name == wanted ||
           (!wanted.empty() && std::ranges::count(split(std::string(row.other_names), " "), wanted) > 0);
  });
  return found == format_rows.end() ? nullptr : &*found;
}

Tensor unpack(const NumberFormat& format, std::span<const uint8_t> bytes, const Shape& shape) {
  const auto bits = static_cast<size_t>(format.bits);
  if (bits > 8 || 8 % bits != 0 || element_count(shape) > bytes.size() * (8 / bits))
    fail_input("{} bytes cannot hold {} values of {}", bytes.size(), element_count(shape), format.name);
  std::array<float, 256> levels{};
  const unsigned mask = (1U << bits) - 1;
  for (unsigned code = 0; code <= mask; ++code) levels.at(code) = format.level_of(code);
  Tensor unpacked = Tensor::empty(DType::float32, shape);
  size_t bit = 0;
  for (float& value : unpacked.mutable_values<float>()) {
    value = levels[(bytes[bit / 8] >> (bit % 8)) & mask];
    bit += bits;
  }
  return unpacked;
}

}  // namespace twinrun
