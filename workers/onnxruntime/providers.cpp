#include "onnxruntime/providers.h"

#include "core/environment.h"
#include "core/text.h"

namespace twinrun::ort {
namespace {

constexpr const char* tf32_override = "NVIDIA_TF32_OVERRIDE";

std::string short_name(std::string name) {
  constexpr std::string_view suffix = "executionprovider";
  if (lowercase(name).ends_with(suffix)) name.resize(name.size() - suffix.size());
  return name;
}

// A provider's options as the parallel arrays that the C API takes.
struct OptionLists {
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

// CUDA, TensorRT and oneDNN cannot be added with the generic SessionOptionsAppendExecutionProvider. Each has its own
// options type, with functions to create, update, append and release it.
template <typename Options, typename Update, typename Append>
void append_typed(const Api& api, OrtSessionOptions* session_options, const OptionLists& lists,
                  OrtStatus* (*create)(Options**), Update update, Append append, void (*release)(Options*)) {
  Options* options = nullptr;
  api.check(create(&options));
  const std::shared_ptr<Options> owned(options, release);
  api.check(update(options, lists.keys.data(), lists.values.data(), lists.keys.size()));
  api.check(append(session_options, options));
}

}  // namespace

std::vector<std::string> available_providers(const Api& api) {
  char** names = nullptr;
  int count = 0;
  api.check(api->GetAvailableProviders(&names, &count));
  std::vector<std::string> providers;
  for (const char* name : std::span(names, static_cast<size_t>(count))) providers.push_back(short_name(name));
  api.check(api->ReleaseAvailableProviders(names, count));
  return providers;
}

std::string find_provider(const Api& api, const std::string& asked) {
  const std::vector<std::string> providers = available_providers(api);
  for (const std::string& name : providers) {
    if (lowercase(name) == lowercase(short_name(asked))) return name;
  }
  fail_runtime(
      "this ONNX Runtime has no execution provider '{}'; it has {}. Install a build with that provider "
      "(onnxruntime-gpu for CUDA and TensorRT), or name its library with lib=",
      asked, quoted_list(providers));
}

void append_provider(const Api& api, OrtSessionOptions* session_options, const std::string& name,
                     const ProviderOptions& options) {
  OptionLists lists;
  for (const auto& [key, value] : options) {
    lists.keys.push_back(key.c_str());
    lists.values.push_back(value.c_str());
  }
  if (name == "CPU") {
    if (!options.empty()) fail_input("the CPU provider takes no ep.* options; name another with provider=");
  } else if (name == "CUDA") {
    append_typed(api, session_options, lists, api->CreateCUDAProviderOptions, api->UpdateCUDAProviderOptions,
                 api->SessionOptionsAppendExecutionProvider_CUDA_V2, api->ReleaseCUDAProviderOptions);
  } else if (name == "Tensorrt") {
    append_typed(api, session_options, lists, api->CreateTensorRTProviderOptions, api->UpdateTensorRTProviderOptions,
                 api->SessionOptionsAppendExecutionProvider_TensorRT_V2, api->ReleaseTensorRTProviderOptions);
  } else if (name == "Dnnl") {
    append_typed(api, session_options, lists, api->CreateDnnlProviderOptions, api->UpdateDnnlProviderOptions,
                 api->SessionOptionsAppendExecutionProvider_Dnnl, api->ReleaseDnnlProviderOptions);
  } else {
    // Older releases accept only a provider's short name, and spell XNNPACK's in capitals.
    const std::string spelled = name == "Xnnpack" ? "XNNPACK" : name;
    api.check(api->SessionOptionsAppendExecutionProvider(session_options, spelled.c_str(), lists.keys.data(),
                                                         lists.values.data(), lists.keys.size()));
  }
}

std::optional<Precision> provider_precision(const std::string& name, const ProviderOptions& options) {
  const auto is_on = [&](const char* key, bool otherwise) {
    const auto found = options.find(key);
    return found == options.end() ? otherwise : found->second == "1" || lowercase(found->second) == "true";
  };
  if (name == "Tensorrt" && is_on("trt_int8_enable", false)) return Precision::int8;
  if (name == "Tensorrt" && is_on("trt_bf16_enable", false)) return Precision::bf16;
  if (name == "Tensorrt" && is_on("trt_fp16_enable", false)) return Precision::fp16;
  if (from_environment(tf32_override) == "0") return std::nullopt;
  if (name == "Tensorrt" || (name == "CUDA" && is_on("use_tf32", true))) return Precision::tf32;
  return std::nullopt;
}

void keep_full_precision(const std::string& name, ProviderOptions& options) {
  if (name == "CUDA") options["use_tf32"] = "0";
  if (name != "Tensorrt") return;
  for (const char* key : {"trt_fp16_enable", "trt_bf16_enable", "trt_int8_enable"}) options.erase(key);
  // The TensorRT provider has no option for TF32, so it is turned off through NVIDIA's environment variable.
  setenv(tf32_override, "0", 1);
}

std::map<std::string, size_t> node_placement([[maybe_unused]] const Api& api,
                                             [[maybe_unused]] const OrtSession* session) {
  std::map<std::string, size_t> placement;
#if ORT_API_VERSION >= 24
  if (api.version < 24) return placement;
  const OrtEpAssignedSubgraph* const* subgraphs = nullptr;
  size_t count = 0;
  api.check(api->Session_GetEpGraphAssignmentInfo(session, &subgraphs, &count));
  for (const OrtEpAssignedSubgraph* subgraph : std::span(subgraphs, count)) {
    const char* name = nullptr;
    const OrtEpAssignedNode* const* nodes = nullptr;
    size_t node_count = 0;
    api.check(api->EpAssignedSubgraph_GetEpName(subgraph, &name));
    api.check(api->EpAssignedSubgraph_GetNodes(subgraph, &nodes, &node_count));
    placement[short_name(name)] += node_count;
  }
#endif
  return placement;
}

}  // namespace twinrun::ort
