#include "twinrun/dtype.h"

#include <array>

namespace twinrun {
namespace {

struct TypeFacts {
  std::string_view name;
  size_t size;
};

// In the order of the enums.
constexpr std::array<TypeFacts, 13> types = {{{"float64", 8},
                                              {"float32", 4},
                                              {"float16", 2},
                                              {"bfloat16", 2},
                                              {"int8", 1},
                                              {"int16", 2},
                                              {"int32", 4},
                                              {"int64", 8},
                                              {"uint8", 1},
                                              {"uint16", 2},
                                              {"uint32", 4},
                                              {"uint64", 8},
                                              {"bool", 1}}};
constexpr std::array<std::string_view, 7> precisions = {"fp64", "fp32", "tf32", "fp16", "bf16", "int8", "int4"};

}  // namespace

std::string_view to_string(DType dtype) { return types[static_cast<size_t>(dtype)].name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i].name == name) return static_cast<DType>(i);
  }
  if (name == "fp64") return DType::float64;
  if (name == "fp32") return DType::float32;
  if (name == "fp16") return DType::float16;
  if (name == "bf16") return DType::bfloat16;
  return std::nullopt;
}

size_t item_size(DType dtype) { return types[static_cast<size_t>(dtype)].size; }

bool is_float(DType dtype) { return dtype <= DType::bfloat16; }

std::string_view to_string(Precision precision) { return precisions[static_cast<size_t>(precision)]; }

std::optional<Precision> parse_precision(std::string_view name) {
  for (size_t i = 0; i < precisions.size(); ++i) {
    if (precisions[i] == name) return static_cast<Precision>(i);
  }
  return std::nullopt;
}

}  // namespace twinrun
