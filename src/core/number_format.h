// The table of number formats that models store their weights and tensors in, and how each rounds. Every reader of
// model files looks its types up here. docs/locate.md lists them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "twinrun/tensor.h"

namespace twinrun {

// A stored number is a code, which stands for a level. In a quantized tensor that level is multiplied by a scale.
struct NumberFormat {
  enum class Kind { signed_integer, unsigned_integer, floating, codebook };

  std::string_view name;
  std::string_view other_names;  // What runtimes call it, with spaces between.
  Kind kind;
  int bits;
  Precision precision;  // What results call it. Formats of 8 bits count as int8, and narrower ones as int4.
  int mantissa_bits = 0;
  int exponent_bias = 0;
  double largest = 0;  // Of a float.
  std::span<const float> levels;

  bool is_integer() const { return kind == Kind::signed_integer || kind == Kind::unsigned_integer; }
  // Whether it needs a scale. Biases in 32 bits do too, but are as good as exact.
  bool is_quantized() const { return precision >= Precision::int8; }

  // The distance between the two levels around this value.
  double step_at(double value) const;
  // How many such steps a typical weight measures. Zero if the format is not quantized.
  double usual_steps() const;
  // For a format of at most 8 bits.
  float level_of(unsigned code) const;
};

std::span<const NumberFormat> number_formats();

// By any of its names, in any case. Null if twinrun does not know it.
const NumberFormat* find_number_format(std::string_view name);

// The levels, as float32, of codes that fill each byte from its lowest bit. The format has 2, 4 or 8 bits. Throws if
// the bytes are too few.
Tensor unpack(const NumberFormat& format, std::span<const uint8_t> bytes, const Shape& shape);

}  // namespace twinrun
