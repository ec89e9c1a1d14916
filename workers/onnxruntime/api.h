// ONNX Runtime's C API, from whichever release was loaded.
#pragma once

#include <memory>

#include <onnxruntime_c_api.h>

#include "core/fail.h"
#include "twinrun/tensor.h"

namespace twinrun::ort {

// The loaded library's table of functions. An older release has only the first part of the table that the header
// declares, so a function that was added after `version` must not be called.
struct Api {
  const OrtApi* functions = nullptr;
  uint32_t version = 0;

  const OrtApi* operator->() const { return functions; }
  // Throws an Error with the status's message, unless the status is null, which means success.
  void check(OrtStatus* status) const;
  // Returns a Tensor that shares the value's memory and keeps `owner` alive. `what` names the value in errors.
  Tensor view(const OrtValue* value, std::string_view what, std::shared_ptr<const void> owner = nullptr) const;
};

}  // namespace twinrun::ort
