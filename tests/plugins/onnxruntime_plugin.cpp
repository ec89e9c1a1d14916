// The operator example.Negate for ONNX Runtime.
#include <array>

#include <onnxruntime_c_api.h>

namespace {

const OrtApi* api = nullptr;

OrtStatus* negate(void*, OrtKernelContext* context) {
  const OrtValue* input = nullptr;
  OrtValue* output = nullptr;
  OrtTensorTypeAndShapeInfo* info = nullptr;
  std::array<int64_t, 8> shape{};
  size_t rank = 0;
  size_t count = 0;
  void* from = nullptr;
  void* to = nullptr;
  OrtStatus* status = api->KernelContext_GetInput(context, 0, &input);
  if (status == nullptr) status = api->GetTensorTypeAndShape(input, &info);
  if (status == nullptr) status = api->GetDimensionsCount(info, &rank);
  if (status == nullptr) status = api->GetDimensions(info, shape.data(), rank);
  if (status == nullptr) status = api->GetTensorShapeElementCount(info, &count);
  if (status == nullptr) status = api->KernelContext_GetOutput(context, 0, shape.data(), rank, &output);
  if (status == nullptr) status = api->GetTensorMutableData(const_cast<OrtValue*>(input), &from);
  if (status == nullptr) status = api->GetTensorMutableData(output, &to);
  for (size_t i = 0; status == nullptr && i < count; ++i) static_cast<float*>(to)[i] = -static_cast<float*>(from)[i];
  api->ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for this name.
extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  static OrtCustomOp op{};
  op.version = 16;
  api = base->GetApi(op.version);
  op.GetName = [](const OrtCustomOp*) { return "Negate"; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) { return "CPUExecutionProvider"; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](const OrtCustomOp*) -> size_t { return 1; };
  op.GetInputType = op.GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; };
  op.GetInputCharacteristic =
      op.GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void**) -> OrtStatus* {
    return nullptr;
  };
  op.KernelComputeV2 = negate;
  op.KernelDestroy = [](void*) {};
  OrtCustomOpDomain* domain = nullptr;
  OrtStatus* status = api->CreateCustomOpDomain("example", &domain);
  if (status == nullptr) status = api->CustomOpDomain_Add(domain, &op);
  return status != nullptr ? status : api->AddCustomOpDomain(options, domain);
}
