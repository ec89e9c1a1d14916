// An execution provider in a plugin, named Example. It takes the Neg nodes of a model and, as a fault that shows that
// it ran, leaves their input as it is.
#include <cstring>
#include <vector>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

namespace {

constexpr const char* provider_name = "ExampleExecutionProvider";

OrtStatus* copy_input(OrtNodeComputeInfo*, void*, OrtKernelContext* raw_context) {
  const Ort::KernelContext context(raw_context);
  const Ort::ConstValue input = context.GetInput(0);
  Ort::UnownedValue output = context.GetOutput(0, input.GetTensorTypeAndShapeInfo().GetShape());
  std::memcpy(output.GetTensorMutableRawData(), input.GetTensorRawData(), input.GetTensorSizeInBytes());
  return nullptr;
}

OrtStatus* take_nodes(OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept try {
  OrtStatus* status = nullptr;
  for (const Ort::ConstNode& node : Ort::ConstGraph(graph).GetNodes()) {
    const OrtNode* raw = node;
    if (status == nullptr && node.GetOperatorType() == "Neg")
      status = Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, &raw, 1, nullptr);
  }
  return status;
} catch (const std::exception& error) {
  return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
}

OrtStatus* compile(OrtEp*, const OrtGraph**, const OrtNode**, size_t count, OrtNodeComputeInfo** infos,
                   OrtNode**) noexcept {
  static OrtNodeComputeInfo info{
      ORT_API_VERSION, [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void**) -> OrtStatus* { return nullptr; },
      copy_input, [](OrtNodeComputeInfo*, void*) {}};
  for (size_t i = 0; i < count; ++i) infos[i] = &info;
  return nullptr;
}

OrtStatus* create_provider(OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                           const OrtSessionOptions*, const OrtLogger*, OrtEp** made) noexcept {
  static OrtEp provider{};
  provider.ort_version_supported = ORT_API_VERSION;
  provider.GetName = [](const OrtEp*) noexcept { return provider_name; };
  provider.GetCapability = take_nodes;
  provider.Compile = compile;
  provider.ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, size_t) noexcept {};
  *made = &provider;
  return nullptr;
}

// NOLINTNEXTLINE(bugprone-exception-escape): GetEpApi throws only in a build without providers.
OrtStatus* offer_first_device(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t,
                              OrtEpDevice** offered, size_t, size_t* count) noexcept {
  *count = 1;
  return Ort::GetEpApi().CreateEpDevice(factory, devices[0], nullptr, nullptr, offered);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*, OrtEpFactory** factories,
                                        size_t, size_t* count) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static OrtEpFactory factory{};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "example"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return 0U; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  factory.GetSupportedDevices = offer_first_device;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp*) noexcept {};
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factories[0] = &factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }
// NOLINTEND(readability-identifier-naming)
