#include "onnxruntime/perturb_op.h"

#include <cstring>
#include <memory>

#include "common/noise.h"

namespace twinrun::ort {
namespace {

struct PerturbOperator : OrtCustomOp {
  Api api;
};

// One for each node of a session.
struct PerturbKernel {
  const Api& api;
  SeenRange seen;
};

template <typename Fields>
Fields read_fields(const Tensor& tensor) {
  if (tensor.nbytes() != sizeof(Fields)) fail_runtime("a Perturb node has inputs of the wrong size");
  Fields fields;
  std::memcpy(static_cast<void*>(&fields), tensor.data(), sizeof fields);
  return fields;
}

OrtStatus* compute(void* kernel, OrtKernelContext* context) {
  const Api& api = static_cast<const PerturbKernel*>(kernel)->api;
  const auto input = [&](size_t index) {
    const OrtValue* value = nullptr;
    api.check(api->KernelContext_GetInput(context, index, &value));
    return api.view(value, "a perturbed tensor");
  };
  try {
    const Tensor values = input(0);
    OrtValue* output = nullptr;
    api.check(api->KernelContext_GetOutput(context, 0, values.shape().data(), values.shape().size(), &output));
    Tensor result = api.view(output, "a perturbed tensor");
    perturb(values, read_fields<Rounding>(input(1)), read_fields<NoiseSite>(input(2)),
            static_cast<PerturbKernel*>(kernel)->seen, result);
    return nullptr;
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_FAIL, error.what());
  }
}

OrtCustomOpDomain* make_domain(const Api& api) {
  static PerturbOperator op{};
  op.api = api;
  op.version = 16;  // This is the first API version whose kernels can return a status.
  op.GetName = [](const OrtCustomOp*) { return "Perturb"; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) { return "CPUExecutionProvider"; };
  op.GetInputTypeCount = [](const OrtCustomOp*) -> size_t { return 3; };
  // UNDEFINED lets the first input have any type, and ONNX Runtime gives the output the same type.
  op.GetInputType = [](const OrtCustomOp*, size_t index) {
    return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  };
  op.GetOutputTypeCount = [](const OrtCustomOp*) -> size_t { return 1; };
  op.GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
  op.GetInputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetOutputCharacteristic = op.GetInputCharacteristic;
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void** kernel) -> OrtStatus* {
    *kernel = std::make_unique<PerturbKernel>(op.api).release();
    return nullptr;
  };
  op.KernelComputeV2 = compute;
  op.KernelDestroy = [](void* kernel) {
    const std::unique_ptr<PerturbKernel> owned(static_cast<PerturbKernel*>(kernel));
  };
  OrtCustomOpDomain* domain = nullptr;
  api.check(api->CreateCustomOpDomain(noise_domain, &domain));
  api.check(api->CustomOpDomain_Add(domain, &op));
  return domain;
}

}  // namespace

void add_perturb_operator(const Api& api, OrtSessionOptions* options) {
  static OrtCustomOpDomain* const domain = make_domain(api);
  api.check(api->AddCustomOpDomain(options, domain));
}

}  // namespace twinrun::ort
