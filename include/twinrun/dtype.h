// Element types, and the precisions that arithmetic is judged at.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace twinrun {

enum class DType {
  float64,
  float32,
  float16,
  bfloat16,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean
};

// NumPy's names: "float32", "int64", "bool".
std::string_view to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
size_t item_size(DType dtype);
bool is_float(DType dtype);

// From the finest to the coarsest, so that std::max picks the coarser of two.
enum class Precision { fp64, fp32, tf32, fp16, bf16, int8, int4 };

std::string_view to_string(Precision precision);
std::optional<Precision> parse_precision(std::string_view name);

}  // namespace twinrun
