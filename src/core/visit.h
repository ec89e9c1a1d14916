// Dispatches from a DType to the C++ type that stores it.
#pragma once

#include "core/half.h"
#include "twinrun/dtype.h"

namespace twinrun {

// Calls `function` with a value of the element type. bool is stored as uint8_t.
template <typename Function>
decltype(auto) visit_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::float64: return function(double{});
    case DType::float32: return function(float{});
    case DType::float16: return function(Float16{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::int8: return function(int8_t{});
    case DType::int16: return function(int16_t{});
    case DType::int32: return function(int32_t{});
    case DType::int64: return function(int64_t{});
    case DType::uint16: return function(uint16_t{});
    case DType::uint32: return function(uint32_t{});
    case DType::uint64: return function(uint64_t{});
    default: return function(uint8_t{});
  }
}

}  // namespace twinrun
