#include "onnxruntime/api.h"

#include "core/onnx_types.h"

namespace twinrun::ort {

void Api::check(OrtStatus* status) const {
  if (status == nullptr) return;
  const std::shared_ptr<OrtStatus> owned(status, functions->ReleaseStatus);
  fail_runtime("{}", functions->GetErrorMessage(status));
}

Tensor Api::view(const OrtValue* value, std::string_view what, std::shared_ptr<const void> owner) const {
  int is_tensor = 0;
  check(functions->IsTensor(value, &is_tensor));
  if (is_tensor == 0) fail_input("'{}' is a sequence, map or optional; only tensors can be compared", what);
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(functions->GetTensorTypeAndShape(value, &info));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owned(info, functions->ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type{};
  size_t rank = 0;
  check(functions->GetTensorElementType(info, &type));
  check(functions->GetDimensionsCount(info, &rank));
  Shape shape(rank);
  check(functions->GetDimensions(info, shape.data(), rank));
  const auto dtype = from_onnx_type(type);
  if (!dtype)
    fail_input("'{}' has ONNX element type {}; the types read are {}", what, static_cast<int>(type), supported_types);
  void* data = nullptr;
  check(functions->GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return Tensor::view_of(*dtype, shape, data, std::move(owner));
}

}  // namespace twinrun::ort
