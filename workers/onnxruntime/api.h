// ONNX Runtime's C API, from whichever release was loaded.
#pragma once

#include <memory>

#include <onnxruntime_c_api.h>

#include "core/fail.h"
#include "twinrun/tensor.h"

namespace twinrun::ort {

// The functions of a release are a prefix of the header's, so one that is newer than `version` must not be called.
struct Api {
  const OrtApi* functions = nullptr;
  uint32_t version = 0;

  const OrtApi* operator->() const { return functions; }
  // Throws the status, if there is one.
  void check(OrtStatus* status) const;
  // A view of the value's memory. `what` names it in errors.
  Tensor view(const OrtValue* value, std::string_view what, std::shared_ptr<const void> owner = nullptr) const;
};

}  // namespace twinrun::ort
