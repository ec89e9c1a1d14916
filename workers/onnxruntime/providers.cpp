#include "onnxruntime/providers.h"

#include <algorithm>
#include <functional>
#include <set>

#include <dlfcn.h>

#include "core/environment.h"
#include "core/file.h"
#include "core/text.h"
#include "onnxruntime/pip_libraries.h"
#include "onnxruntime/vulkan_devices.h"

namespace twinrun::ort {
namespace {

constexpr const char* tf32_override = "NVIDIA_TF32_OVERRIDE";
#ifdef __x86_64__
constexpr bool is_npu_simulated = true;
#else
constexpr bool is_npu_simulated = false;
#endif

std::string short_name(std::string name) {
  constexpr std::string_view suffix = "executionprovider";
  if (lowercase(name).ends_with(suffix)) name.resize(name.size() - suffix.size());
  return name;
}

// A provider's options as the parallel arrays that the C API takes.
struct OptionLists {
  explicit OptionLists(const ProviderOptions& options) {
    for (const auto& [key, value] : options) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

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

// A library that cannot be loaded is none, and ONNX Runtime then says what is wrong with it.
bool is_provider_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  return library != nullptr && dlsym(library, "CreateEpFactories") != nullptr;
}

std::optional<std::string> built_in_provider(const Api& api, const std::string& asked) {
  for (const std::string& name : available_providers(api)) {
    if (lowercase(name) == lowercase(short_name(asked))) return name;
  }
  return std::nullopt;
}

// "htp" is Qualcomm's NPU, and the default.
std::string qnn_backend(const ProviderOptions& options) {
  if (const auto type = options.find("backend_type"); type != options.end()) return lowercase(type->second);
  const auto path = options.find("backend_path");
  if (path == options.end()) return "htp";
  const std::string stem = lowercase(fs::path(path->second).stem().string());
  constexpr std::string_view prefix = "libqnn";
  return stem.starts_with(prefix) ? stem.substr(prefix.size()) : stem;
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
  if (const auto name = built_in_provider(api, asked)) return *name;
  const auto package = provider_package(lowercase(short_name(asked)));
  fail_runtime(
      "this ONNX Runtime has no execution provider '{}'; it has {}. {}, or give the provider as plugin=", asked,
      quoted_list(available_providers(api)),
      package ? fmt::format("Install {} beside it", *package)
              : "Install a build with that provider (onnxruntime-gpu for CUDA and TensorRT), name that build's library "
                "with lib=");
}

void append_provider(const Api& api, OrtSessionOptions* session_options, const std::string& name,
                     const ProviderOptions& options) {
  const OptionLists lists(options);
  if (name == "CPU") {
    if (!options.empty()) fail_input("the CPU provider takes no ep.* options; name another with provider=");
  } else if (name == "CUDA") {
    append_typed(api, session_options, lists, api->CreateCUDAProviderOptions, api->UpdateCUDAProviderOptions,
                 api->SessionOptionsAppendExecutionProvider_CUDA_V2, api->ReleaseCUDAProviderOptions);
  } else if (name == "Tensorrt") {
    append_typed(api, session_options, lists, api->CreateTensorRTProviderOptions, api->UpdateTensorRTProviderOptions,
                 api->SessionOptionsAppendExecutionProvider_TensorRT_V2, api->ReleaseTensorRTProviderOptions);
    // Applications put CUDA behind TensorRT, as ONNX Runtime tells them to, for the nodes that TensorRT leaves.
    ProviderOptions same_device = options;
    std::erase_if(same_device, [](const auto& option) { return option.first != "device_id"; });
    append_provider(api, session_options, "CUDA", same_device);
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

std::optional<PluginProvider> take_provider_plugin(const Api& api, [[maybe_unused]] OrtEnv* env,
                                                   const std::string& library, std::vector<std::string>& plugins,
                                                   const std::string& asked) {
  const auto found = std::ranges::stable_partition(plugins, std::not_fn(is_provider_library));
  std::vector<std::string> libraries(found.begin(), found.end());
  plugins.erase(found.begin(), found.end());
  if (libraries.empty() && !built_in_provider(api, asked)) {
    if (const auto installed = pip_provider(library, lowercase(short_name(asked)))) libraries.push_back(*installed);
  }
  if (libraries.empty()) return std::nullopt;
  if (libraries.size() > 1 || lowercase(short_name(asked)) == "cpu")
    fail_input("{} is an execution provider. Give one such plugin, and its name with provider=", libraries.back());
#if ORT_API_VERSION >= 23
  if (api.version >= 23) {
    // A worker loads many models, and a library can be registered only once. Some take this name as their own.
    static std::set<std::string> registered;
    const std::string name = (lowercase(short_name(asked)) == "qnn" ? "QNN" : short_name(asked)) + "ExecutionProvider";
    if (!registered.contains(name))
      api.check(api->RegisterExecutionProviderLibrary(env, name.c_str(), libraries[0].c_str()));
    registered.insert(name);
    const OrtEpDevice* const* devices = nullptr;
    size_t count = 0;
    api.check(api->GetEpDevices(env, &devices, &count));
    std::vector<std::string> offered;
    for (const OrtEpDevice* device : std::span(devices, count)) {
      offered.push_back(short_name(api->EpDevice_EpName(device)));
      if (lowercase(offered.back()) == lowercase(short_name(asked)))
        return PluginProvider{offered.back(), libraries[0], device};
    }
    fail_runtime("{} offers no provider '{}' for a device of this machine; there are {}{}", libraries[0], asked,
                 quoted_list(offered),
                 lowercase(short_name(asked)) == "webgpu"
                     ? ". Without a GPU, ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 lets it take a device in software"
                     : "");
  }
#endif
  fail_runtime("a provider in a plugin needs ONNX Runtime 1.23 or later");
}

void complete_options(const PluginProvider& plugin, ProviderOptions& options) {
  if (plugin.name != "QNN" || options.contains("backend_type")) return;
  const fs::path backend = fs::path(plugin.library).replace_filename("libQnnHtp.so");
  std::error_code absent;
  if (fs::exists(backend, absent)) options.try_emplace("backend_path", backend.string());
}

void append_device([[maybe_unused]] const Api& api, [[maybe_unused]] OrtEnv* env,
                   [[maybe_unused]] OrtSessionOptions* session_options, [[maybe_unused]] const OrtEpDevice* device,
                   [[maybe_unused]] const ProviderOptions& options) {
#if ORT_API_VERSION >= 23
  const OptionLists lists(options);
  api.check(api->SessionOptionsAppendExecutionProvider_V2(session_options, env, &device, 1, lists.keys.data(),
                                                          lists.values.data(), lists.keys.size()));
#endif
}

std::string provider_device(const std::string& name, const ProviderOptions& options) {
  if (name == "QNN") {
    const std::string backend = qnn_backend(options);
    return fmt::format("QNN ({}{})", backend, backend == "htp" && is_npu_simulated ? " simulator" : "");
  }
  const std::vector<std::string> devices = name == "WebGpu" ? vulkan_devices() : std::vector<std::string>();
  return devices.empty() ? name : fmt::format("{} ({})", name, join(devices, " or "));
}

std::optional<Precision> provider_precision(const std::string& name, const ProviderOptions& options) {
  const auto is_on = [&](const char* key, bool otherwise) {
    const auto found = options.find(key);
    return found == options.end() ? otherwise : found->second == "1" || lowercase(found->second) == "true";
  };
  if (name == "Tensorrt" && is_on("trt_int8_enable", false)) return Precision::int8;
  if (name == "Tensorrt" && is_on("trt_bf16_enable", false)) return Precision::bf16;
  if (name == "Tensorrt" && is_on("trt_fp16_enable", false)) return Precision::fp16;
  // The NPU has no fp32. Its simulator has, until it is told which chip to play.
  const bool names_chip = options.contains("soc_model") && options.at("soc_model") != "0";
  if (name == "QNN" && qnn_backend(options) == "htp" && (names_chip || !is_npu_simulated)) return Precision::fp16;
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
