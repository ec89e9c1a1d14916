#include "openvino/ov_api.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"
#include "core/onnx_types.h"

namespace twinrun::ov {
namespace {

// OpenVINO's element type for each DType, in the order of that enum.
constexpr std::array<ov_element_type_e, 13> type_codes = {F64, F32, F16, BF16, I8,  I16,    I32,
                                                          I64, U8,  U16, U32,  U64, BOOLEAN};

}  // namespace

Api::Api(const std::string& path) : library_(path) {
  ov_version_t version{};
  check(OV(*this, ov_get_openvino_version)(&version));
  version_ = version.buildNumber;
  version_ = version_.substr(0, version_.find('-'));
  OV(*this, ov_version_free)(&version);
  if (version_ < "2024.6") fail_runtime("{} is release {}; 2024.6 or later is needed", path, version_);

  // Releases up to 2025.0 number the element types one higher than the header does, so they read its F64 as F32. The
  // size of a one-element tensor shows which numbering this library uses.
  int64_t one = 1;
  ov_tensor_t* probe = nullptr;
  size_t bytes = 0;
  check(OV(*this, ov_tensor_create)(F64, {1, &one}, &probe));
  check(OV(*this, ov_tensor_get_byte_size)(probe, &bytes));
  OV(*this, ov_tensor_free)(probe);
  type_shift_ = bytes == 4 ? 1 : 0;
}

void Api::check(ov_status_e status) const {
  if (status == OK) return;
  const char* message = OV(*this, ov_get_last_err_msg)();
  fail_runtime("{}", message != nullptr ? message : OV(*this, ov_get_error_info)(status));
}

std::string Api::take_string(char* text) const {
  std::string copy = text;
  OV(*this, ov_free)(text);
  return copy;
}

std::optional<DType> Api::dtype_of(ov_element_type_e type) const {
  const auto* found = std::ranges::find_if(type_codes, [&](int code) { return code + type_shift_ == type; });
  if (found == type_codes.end()) return std::nullopt;
  return static_cast<DType>(found - type_codes.begin());
}

std::string Api::port_name(const ov_output_const_port_t* port) const {
  char* name = nullptr;
  return OV(*this, ov_port_get_any_name)(port, &name) == OK ? take_string(name) : "";
}

Port Api::describe(const ov_output_const_port_t* port) const {
  ov_element_type_e type{};
  ov_partial_shape_t shape{};
  check(OV(*this, ov_port_get_element_type)(port, &type));
  check(OV(*this, ov_port_get_partial_shape)(port, &shape));
  Port described{.name = port_name(port), .dtype = dtype_of(type)};
  if (shape.rank.min == shape.rank.max && shape.rank.min >= 0) {
    std::vector<Axis> axes;
    for (const ov_dimension_t& size : std::span(shape.dims, static_cast<size_t>(shape.rank.min))) {
      axes.push_back({.size = size.min == size.max ? size.min : -1});
    }
    described.axes = axes;
  }
  OV(*this, ov_partial_shape_free)(&shape);
  return described;
}

std::shared_ptr<ov_tensor_t> Api::to_library(const Tensor& tensor) const {
  Shape shape = tensor.shape();
  const auto type = static_cast<ov_element_type_e>(type_codes[static_cast<size_t>(tensor.dtype())] + type_shift_);
  ov_tensor_t* made = nullptr;
  check(OV(*this, ov_tensor_create)(type, {std::ssize(shape), shape.data()}, &made));
  std::shared_ptr<ov_tensor_t> owned(made, OV(*this, ov_tensor_free));
  fill(made, tensor);
  return owned;
}

void Api::fill(ov_tensor_t* target, const Tensor& values) const {
  if (values.size() == 0) return;
  void* data = nullptr;
  check(OV(*this, ov_tensor_data)(target, &data));
  std::memcpy(data, values.data(), values.nbytes());
}

Tensor Api::from_library(const ov_tensor_t* tensor, std::string_view what) const {
  ov_element_type_e type{};
  check(OV(*this, ov_tensor_get_element_type)(tensor, &type));
  const auto dtype = dtype_of(type);
  if (!dtype)
    fail_input("'{}' has OpenVINO element type {}; the types read are {}", what, static_cast<int>(type),
               supported_types);
  ov_shape_t sizes{};
  size_t count = 0;
  check(OV(*this, ov_tensor_get_size)(tensor, &count));
  // The C API cannot make a shape of rank zero, and reports a scalar's as an invalid parameter.
  const ov_status_e status = OV(*this, ov_tensor_get_shape)(tensor, &sizes);
  if (status != INVALID_C_PARAM || count != 1) check(status);
  const Shape shape(sizes.dims, sizes.dims + sizes.rank);
  OV(*this, ov_shape_free)(&sizes);
  void* data = nullptr;
  if (element_count(shape) > 0) check(OV(*this, ov_tensor_data)(tensor, &data));
  return Tensor::copy_of(*dtype, shape, data);
}

}  // namespace twinrun::ov
