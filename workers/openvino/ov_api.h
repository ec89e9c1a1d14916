// OpenVINO's C API, from whichever release was loaded.
#pragma once

#include <memory>

#include <openvino/c/openvino.h>

#include "common/serve.h"
#include "twinrun/tensor.h"

// Looks up a function in the loaded library, and gives it the type that the header declares.
#define OV(api, name) (api).library().function<decltype(name)>(#name)

namespace twinrun::ov {

// The loaded library, with conversions between its tensors and ports and twinrun's.
class Api {
 public:
  explicit Api(const std::string& path);

  const Library& library() const { return library_; }
  const std::string& version() const { return version_; }
  // Throws the library's last message, unless the status is OK.
  void check(ov_status_e status) const;
  // Copies a string that the library allocated, and frees it.
  std::string take_string(char* text) const;

  std::string port_name(const ov_output_const_port_t* port) const;
  Port describe(const ov_output_const_port_t* port) const;
  // Both conversions copy the data, since the library may write to its inputs and reuses the memory of its outputs.
  std::shared_ptr<ov_tensor_t> to_library(const Tensor& tensor) const;
  // The two must have one shape and one type.
  void fill(ov_tensor_t* target, const Tensor& values) const;
  Tensor from_library(const ov_tensor_t* tensor, std::string_view what) const;

 private:
  std::optional<DType> dtype_of(ov_element_type_e type) const;

  Library library_;
  std::string version_;
  int type_shift_ = 0;
};

}  // namespace twinrun::ov
