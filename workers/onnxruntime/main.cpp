// The worker that runs models on ONNX Runtime.
#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include <malloc.h>

#include "common/serve.h"
#include "core/onnx_types.h"
#include "core/text.h"
#include "onnxruntime/perturb_op.h"
#include "onnxruntime/pip_libraries.h"
#include "onnxruntime/profile.h"
#include "onnxruntime/providers.h"

namespace twinrun::ort {
namespace {

constexpr uint32_t oldest_version = 16;

// The options of a load request.
constexpr size_t fewest_outputs_without_reuse = 1000;

struct Config {
  std::string opt = "all";
  std::string provider = "CPU";
  int threads = 0;
  bool full_precision = false;
  bool profile = false;
  bool has_many_outputs = false;
  bool is_temporary = false;
  std::vector<std::string> plugins;
  std::optional<PluginProvider> provider_plugin;
  ProviderOptions provider_options;
  std::map<std::string, std::string> entries;
};

// The options need no validation here, since twinrun checks them before it sends them.
Config read_config(const Api& api, OrtEnv* env, const std::string& library, const std::vector<Option>& options) {
  Config config;
  // Several workers share the cores, and a spinning thread would slow the others.
  config.entries["session.intra_op.allow_spinning"] = config.entries["session.inter_op.allow_spinning"] = "0";
  for (const auto& [key, value] : options) {
    if (key == "opt") config.opt = value;
    if (key == "provider") config.provider = value;
    if (key == "threads") config.threads = std::stoi(value);
    if (key == "precision") config.full_precision = true;
    if (key == "profile") config.profile = true;
    if (key == "cache") config.is_temporary = value == "off";
    if (key == "plugin") config.plugins.push_back(value);
    if (key.starts_with("ep.")) config.provider_options[key.substr(3)] = value;
    if (key.starts_with("config.")) config.entries[key.substr(7)] = value;
  }
  const auto plugin = take_provider_plugin(api, env, library, config.plugins, config.provider);
  if (plugin) complete_options(*plugin, config.provider_options);
  config.provider_plugin = plugin;
  config.provider = plugin ? plugin->name : find_provider(api, config.provider);
  if (config.full_precision) keep_full_precision(config.provider, config.provider_options);
  if (config.provider != "CPU") config.entries["session.record_ep_graph_assignment_info"] = "1";
  return config;
}

std::shared_ptr<OrtSessionOptions> session_options(const Api& api, OrtEnv* env, const Config& config) {
  const std::map<std::string, GraphOptimizationLevel> levels = {{"none", ORT_DISABLE_ALL},
                                                                {"basic", ORT_ENABLE_BASIC},
                                                                {"extended", ORT_ENABLE_EXTENDED},
                                                                {"all", ORT_ENABLE_ALL}};
  OrtSessionOptions* options = nullptr;
  api.check(api->CreateSessionOptions(&options));
  std::shared_ptr<OrtSessionOptions> owned(options, api->ReleaseSessionOptions);
  api.check(api->SetSessionGraphOptimizationLevel(options, levels.at(config.opt)));
  api.check(api->SetIntraOpNumThreads(options, config.threads));
  // A memory pattern is allocated in the second run, beside what the first has left. Few runs do not pay for that.
  if (config.is_temporary) api.check(api->DisableMemPattern(options));
  if (config.has_many_outputs && config.provider == "CPU" && config.opt == "none") {
    // The plan for reusing buffers takes time in the square of their number. It is left out only in the parallel mode,
    // which still runs a CPU's nodes in turn.
    api.check(api->SetSessionExecutionMode(options, ORT_PARALLEL));
    api.check(api->SetInterOpNumThreads(options, 2));
  }
  for (const auto& [key, value] : config.entries)
    api.check(api->AddSessionConfigEntry(options, key.c_str(), value.c_str()));
  for (const std::string& plugin : config.plugins) api.check(api->RegisterCustomOpsLibrary_V2(options, plugin.c_str()));
  if (config.profile) start_profile(api, options);
  add_perturb_operator(api, options);
  if (config.provider_plugin) {
    append_device(api, env, options, config.provider_plugin->device, config.provider_options);
  } else {
    append_provider(api, options, config.provider, config.provider_options);
  }
  return owned;
}

std::vector<Port> declared_inputs(const Api& api, const OrtSession* session) {
  OrtAllocator* allocator = nullptr;
  size_t count = 0;
  api.check(api->GetAllocatorWithDefaultOptions(&allocator));
  api.check(api->SessionGetInputCount(session, &count));
  std::vector<Port> ports(count);
  for (size_t i = 0; i < count; ++i) {
    char* name = nullptr;
    api.check(api->SessionGetInputName(session, i, allocator, &name));
    ports[i].name = name;
    allocator->Free(allocator, name);
    OrtTypeInfo* type = nullptr;
    api.check(api->SessionGetInputTypeInfo(session, i, &type));
    const std::shared_ptr<OrtTypeInfo> owned(type, api->ReleaseTypeInfo);
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    api.check(api->CastTypeInfoToTensorInfo(type, &tensor));
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    if (tensor != nullptr) api.check(api->GetTensorElementType(tensor, &element));
    ports[i].dtype = from_onnx_type(element);
    if (!ports[i].dtype) fail_input("input '{}' is no tensor of {}", ports[i].name, supported_types);
    size_t rank = 0;
    api.check(api->GetDimensionsCount(tensor, &rank));
    Shape shape(rank);
    api.check(api->GetDimensions(tensor, shape.data(), rank));
    std::vector<Axis>& axes = ports[i].axes.emplace();
    for (const int64_t size : shape) axes.push_back({.size = size});
  }
  return ports;
}

// A model that is loaded in an ONNX Runtime session.
class OrtModel : public Session {
 public:
  OrtModel(Api api, OrtEnv* env, const Message& request, SessionInfo info) : api_(api), info_(std::move(info)) {
    const std::string library = info_.settings.at("library");
    Config config = read_config(api, env, library, request.options);
    config.has_many_outputs = request.output_names.size() >= fewest_outputs_without_reuse;
    if (config.provider != "CPU") preload_pip_libraries(library, config.provider);
    OrtSession* session = nullptr;
    api.check(api->CreateSession(env, request.text.c_str(), session_options(api, env, config).get(), &session));
    session_.reset(session, api->ReleaseSession);
    OrtMemoryInfo* memory = nullptr;
    api.check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    memory_.reset(memory, api->ReleaseMemoryInfo);
    read_output_names();
    // twinrun reads the inputs of an ONNX model itself, and sends its names. It cannot read an .ort file.
    if (request.output_names.empty()) info_.inputs = declared_inputs(api, session);
    info_.device = provider_device(config.provider, config.provider_options);
    info_.precision = provider_precision(config.provider, config.provider_options);
    info_.settings.erase("providers");
    if (config.provider_plugin) info_.settings["provider"] = config.provider_plugin->library;
    info_.settings["opt"] = config.opt;
    info_.settings["threads"] = config.threads > 0 ? std::to_string(config.threads) : "default";
    for (const auto& [key, value] : config.provider_options) info_.settings["ep." + key] = value;
    if (config.provider != "CPU") check_placement(config.provider);
  }

  const SessionInfo& info() const override { return info_; }

  Tensors run(const Tensors& inputs) override {
    const std::vector<OrtValue*> results = execute(run_arguments(inputs));
    std::vector<std::shared_ptr<OrtValue>> owned;
    for (OrtValue* result : results) owned.emplace_back(result, api_->ReleaseValue);
    Tensors outputs;
    for (size_t i = 0; i < results.size(); ++i)
      outputs.push_back({output_names_[i], api_.view(results[i], output_names_[i], owned[i])});
    return outputs;
  }

  std::function<void()> bind(const Tensors& inputs) override {
    return [this, arguments = run_arguments(inputs)] { std::ranges::for_each(execute(arguments), api_->ReleaseValue); };
  }

  std::vector<LayerTime> profile(const Tensors& inputs, size_t runs) override {
    const std::function<void()> step = bind(inputs);
    for (size_t i = 0; i <= runs; ++i) step();
    return end_profile(api_, session_.get(), runs);
  }

 private:
  // The arguments of one call to Run. They point into the input tensors, which must outlive them.
  struct RunArguments {
    std::vector<std::shared_ptr<OrtValue>> owned;
    std::vector<const OrtValue*> values;
    std::vector<const char*> input_names;
    std::vector<const char*> output_names;
  };

  RunArguments run_arguments(const Tensors& inputs) const {
    RunArguments arguments;
    for (const auto& [name, tensor] : inputs) {
      OrtValue* value = nullptr;
      api_.check(api_->CreateTensorWithDataAsOrtValue(
          memory_.get(), const_cast<std::byte*>(tensor.data()), tensor.nbytes(), tensor.shape().data(),
          tensor.shape().size(), static_cast<ONNXTensorElementDataType>(to_onnx_type(tensor.dtype())), &value));
      arguments.owned.emplace_back(value, api_->ReleaseValue);
      arguments.input_names.push_back(name.c_str());
      arguments.values.push_back(value);
    }
    for (const std::string& name : output_names_) arguments.output_names.push_back(name.c_str());
    return arguments;
  }

  std::vector<OrtValue*> execute(const RunArguments& arguments) const {
    std::vector<OrtValue*> results(arguments.output_names.size(), nullptr);
    api_.check(api_->Run(session_.get(), nullptr, arguments.input_names.data(), arguments.values.data(),
                         arguments.values.size(), arguments.output_names.data(), results.size(), results.data()));
    return results;
  }

  void read_output_names() {
    OrtAllocator* allocator = nullptr;
    size_t count = 0;
    api_.check(api_->GetAllocatorWithDefaultOptions(&allocator));
    api_.check(api_->SessionGetOutputCount(session_.get(), &count));
    for (size_t i = 0; i < count; ++i) {
      char* name = nullptr;
      api_.check(api_->SessionGetOutputName(session_.get(), i, allocator, &name));
      output_names_.emplace_back(name);
      allocator->Free(allocator, name);
    }
  }

  // Nodes that a provider does not support fall back to the next one. If all of them do, the provider is not being
  // tested.
  void check_placement(const std::string& provider) {
    const auto placement = node_placement(api_, session_.get());
    if (placement.empty()) return;
    if (!placement.contains(provider)) {
      fail_runtime("the {} provider took none of the model's nodes, so all of it would run on {}", provider,
                   placement.contains("CUDA") ? "the CUDA provider" : "the CPU");
    }
    std::vector<std::string> others;
    for (const auto& [name, count] : placement) {
      if (name != provider) others.push_back(fmt::format("{} on {}", counted(count, "node"), name));
    }
    if (!others.empty()) info_.device = fmt::format("{} with {}", info_.device, join(others, " and "));
  }

  Api api_;
  SessionInfo info_;
  std::shared_ptr<OrtSession> session_;
  std::shared_ptr<OrtMemoryInfo> memory_;
  std::vector<std::string> output_names_;
};

// After a load the file's copy of the weights is free, and goes back to the system. A worker that loads one cut after
// another keeps that of a small file, since new pages take half the time of a load.
void settle_heap(const std::filesystem::path& model, bool is_reused) {
  constexpr int small_file_bytes = 128 << 20;
  constexpr int largest_heap_block = 32 << 20;  // The most that glibc allows.
  if (std::error_code ignored; !is_reused || file_size(model, ignored) >= small_file_bytes) {
    malloc_trim(0);
    return;
  }
  mallopt(M_TRIM_THRESHOLD, 3 * small_file_bytes);
  mallopt(M_MMAP_THRESHOLD, largest_heap_block);
}

// The ONNX Runtime library, opened at the newest API version that both it and the header support.
class OnnxRuntime : public Runtime {
 public:
  explicit OnnxRuntime(const std::string& path) : library_(path) {
    const OrtApiBase* base = library_.function<const OrtApiBase*()>("OrtGetApiBase")();
    version_ = base->GetVersionString();
    const auto minor = static_cast<uint32_t>(std::stoi(version_.substr(version_.find('.') + 1)));
    api_.version = std::min<uint32_t>(minor, ORT_API_VERSION);
    if (api_.version < oldest_version)
      fail_runtime("{} is release {}; 1.{} or later is needed", path, version_, oldest_version);
    api_.functions = base->GetApi(api_.version);
    if (api_.functions == nullptr) fail_runtime("{} refuses version {} of its API", path, api_.version);
    api_.check(api_->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "twinrun", &env_));
    api_.check(api_->DisableTelemetryEvents(env_));
  }

  SessionInfo describe() override {
    return {.version = version_,
            .settings = {{"library", library_.path()}, {"providers", join(available_providers(api_), ", ")}}};
  }

  std::unique_ptr<Session> load(const Message& request) override {
    auto model = std::make_unique<OrtModel>(api_, env_, request, describe());
    settle_heap(request.text, std::exchange(has_loaded_, true));
    return model;
  }

 private:
  Library library_;
  std::string version_;
  Api api_;
  OrtEnv* env_ = nullptr;
  bool has_loaded_ = false;
};

}  // namespace
}  // namespace twinrun::ort

int main(int argc, char** argv) {
  return twinrun::serve(argc, argv,
                        [](const std::string& path) { return std::make_unique<twinrun::ort::OnnxRuntime>(path); });
}
