// The numbers that ONNX, and ONNX Runtime's C API with it, give to element types.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "twinrun/dtype.h"

namespace twinrun {

// In the order of DType.
inline constexpr std::array<int, 13> onnx_type_codes = {11, 1, 10, 16, 3, 5, 6, 7, 2, 4, 12, 13, 9};

inline int to_onnx_type(DType dtype) { return onnx_type_codes[static_cast<size_t>(dtype)]; }

inline std::optional<DType> from_onnx_type(int code) {
  const auto* found = std::ranges::find(onnx_type_codes, code);
  if (found == onnx_type_codes.end()) return std::nullopt;
  return static_cast<DType>(found - onnx_type_codes.begin());
}

inline constexpr std::string_view supported_types = "float64, float32, float16, bfloat16, the integers and bool";

}  // namespace twinrun
