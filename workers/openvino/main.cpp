// The worker that runs models on OpenVINO.
#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "openvino/ov_api.h"

namespace twinrun::ov {
namespace {

constexpr const char* precision_property = "INFERENCE_PRECISION_HINT";
constexpr std::array<std::pair<Precision, std::string_view>, 6> precision_names = {{{Precision::fp32, "f32"},
                                                                                    {Precision::fp16, "f16"},
                                                                                    {Precision::bf16, "bf16"},
                                                                                    {Precision::int8, "u8"},
                                                                                    {Precision::int8, "i8"},
                                                                                    {Precision::int4, "u4"}}};

// The options of a load request.
struct Config {
  std::string device = "CPU";
  std::vector<std::string> plugins;
  std::map<std::string, std::string> properties;
  bool stateful = false;
};

// The options need no validation here, since twinrun checks them before it sends them.
Config read_config(const std::vector<Option>& options) {
  Config config;
  for (const auto& [key, value] : options) {
    if (key == "device") config.device = value;
    if (key == "plugin") config.plugins.push_back(value);
    if (key == "stateful") config.stateful = true;
    if (key == "threads") config.properties["INFERENCE_NUM_THREADS"] = value;
    if (key.starts_with("config.")) config.properties[key.substr(7)] = value;
    for (const auto& [precision, name] : precision_names) {
      if (key == "precision" && value == to_string(precision)) config.properties[precision_property] = name;
    }
    // The precision hint alone leaves the 8-bit cache and the dynamic quantization of activations on.
    if (key == "precision" && value == "fp32") config.properties["EXECUTION_MODE_HINT"] = "ACCURACY";
  }
  return config;
}

std::shared_ptr<ov_core_t> make_core(const Api& api) {
  ov_core_t* core = nullptr;
  api.check(OV(api, ov_core_create)(&core));
  return {core, OV(api, ov_core_free)};
}

std::vector<std::string> available_devices(const Api& api, const ov_core_t* core) {
  ov_available_devices_t devices{};
  api.check(OV(api, ov_core_get_available_devices)(core, &devices));
  std::vector<std::string> names(devices.devices, devices.devices + devices.size);
  OV(api, ov_available_devices_free)(&devices);
  return names;
}

// ov_core_compile_model takes the properties as variadic arguments, whose number must be fixed at compile time. So this
// always passes a full array, and `count` tells the function how many of them to read.
template <size_t... Index>
ov_status_e compile_with(const Api& api, const ov_core_t* core, const ov_model_t* model, const Config& config,
                         ov_compiled_model_t** compiled, std::index_sequence<Index...>) {
  std::array<const char*, sizeof...(Index)> arguments{};
  if (config.properties.size() * 2 > arguments.size())
    fail_input("openvino takes at most {} properties", arguments.size() / 2);
  size_t count = 0;
  for (const auto& [key, value] : config.properties) {
    arguments[count++] = key.c_str();
    arguments[count++] = value.c_str();
  }
  return OV(api, ov_core_compile_model)(core, model, config.device.c_str(), count, compiled, arguments[Index]...);
}

// A model that OpenVINO has compiled for one device.
class OvModel : public Session {
 public:
  // Each model gets its own core, so that the plugins loaded for one model do not affect the next.
  OvModel(const Api& api, const Message& request) : api_(api), core_(make_core(api)) {
    const Config config = read_config(request.options);
    stateful_ = config.stateful;
    compile(request.text, config);
    request_ = make_request();
    inputs_ =
        ports(OV(api, ov_compiled_model_inputs_size), OV(api, ov_compiled_model_input_by_index), request.input_names);
    outputs_ = ports(OV(api, ov_compiled_model_outputs_size), OV(api, ov_compiled_model_output_by_index),
                     request.output_names);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].name.empty()) inputs_[i].name = fmt::format("input_{}", i);
    }

    info_ = {
        .version = api.version(), .device = property("EXECUTION_DEVICES").value_or(config.device), .inputs = inputs_};
    info_.settings["library"] = api.library().path();
    for (const char* key : {"INFERENCE_NUM_THREADS", "DYNAMIC_QUANTIZATION_GROUP_SIZE"}) {
      if (const auto value = property(key)) info_.settings[key] = *value;
    }
    report_precision(precision_property, config);
    if (stateful_) report_precision("KV_CACHE_PRECISION", config);
  }

  const SessionInfo& info() const override { return info_; }

  Tensors step(const Tensors& inputs, const std::vector<StateLink>& links) override {
    is_stepping_ = true;
    return Session::step(inputs, links);
  }

  // The C API cannot clear a request's state, and a new request has none.
  void reset() override {
    Session::reset();
    if (stateful_) request_ = make_request();
  }

  Tensors run(const Tensors& inputs) override {
    if (!std::exchange(is_stepping_, false) && stateful_) request_ = make_request();
    set_inputs(request_.get(), inputs);
    api_.check(OV(api_, ov_infer_request_infer)(request_.get()));
    Tensors results;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      ov_tensor_t* tensor = nullptr;
      api_.check(OV(api_, ov_infer_request_get_output_tensor_by_index)(request_.get(), i, &tensor));
      const std::shared_ptr<ov_tensor_t> owned(tensor, OV(api_, ov_tensor_free));
      results.push_back({outputs_[i].name, api_.from_library(tensor, outputs_[i].name)});
    }
    return results;
  }

  std::function<void()> bind(const Tensors& inputs) override {
    // Reuse the session's request, which is already warm, unless another bound run holds it. Runs that are in flight
    // together each need their own.
    const auto request = request_.use_count() == 1 ? request_ : make_request();
    set_inputs(request.get(), inputs);
    return [this, request, infer = OV(api_, ov_infer_request_infer)] { api_.check(infer(request.get())); };
  }

  std::vector<LayerTime> profile(const Tensors& inputs, size_t runs) override {
    const std::function<void()> step = bind(inputs);
    for (size_t i = 0; i <= runs; ++i) step();
    // OpenVINO's counters already hold the mean over all runs so far.
    ov_profiling_info_list_t list{};
    api_.check(OV(api_, ov_infer_request_get_profiling_info)(request_.get(), &list));
    std::vector<LayerTime> layers;
    for (const ov_profiling_info_t& each : std::span(list.profiling_infos, list.size))
      layers.push_back({each.node_name, each.node_type, static_cast<double>(each.real_time) * 1e-6});
    OV(api_, ov_profiling_info_list_free)(&list);
    return layers;
  }

 private:
  struct InputBuffer {
    std::shared_ptr<ov_tensor_t> tensor;
    Shape shape;
    DType dtype = DType::float32;
  };

  std::shared_ptr<ov_infer_request_t> make_request() const {
    ov_infer_request_t* made = nullptr;
    api_.check(OV(api_, ov_compiled_model_create_infer_request)(compiled_.get(), &made));
    return {made, OV(api_, ov_infer_request_free)};
  }

  // An input keeps its buffer while its shape stays the same. Some kernels of the CPU plugin remember the address that
  // they first read, as those of Whisper's int8 cross-attention do, and would go on reading a buffer that is gone.
  void set_inputs(ov_infer_request_t* request, const Tensors& inputs) {
    buffers_.resize(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor& input = at(inputs, inputs_[i].name);
      InputBuffer& buffer = buffers_[i];
      if (buffer.tensor && buffer.shape == input.shape() && buffer.dtype == input.dtype()) {
        api_.fill(buffer.tensor.get(), input);
      } else {
        buffer = {api_.to_library(input), input.shape(), input.dtype()};
      }
      api_.check(OV(api_, ov_infer_request_set_input_tensor_by_index)(request, i, buffer.tensor.get()));
    }
  }

  void compile(const std::string& path, const Config& config) {
    for (const std::string& plugin : config.plugins)
      api_.check(OV(api_, ov_core_add_extension)(core_.get(), plugin.c_str()));
    ov_model_t* model = nullptr;
    api_.check(OV(api_, ov_core_read_model)(core_.get(), path.c_str(), nullptr, &model));
    const std::shared_ptr<ov_model_t> owned(model, OV(api_, ov_model_free));
    ov_compiled_model_t* compiled = nullptr;
    try {
      api_.check(compile_with(api_, core_.get(), model, config, &compiled, std::make_index_sequence<32>()));
    } catch (const Error& error) {
      const std::vector<std::string> devices = available_devices(api_, core_.get());
      if (std::ranges::count(devices, config.device) > 0) throw;
      fail_runtime("cannot compile for device '{}'; this machine has {}. {}", config.device, quoted_list(devices),
                   error.what());
    }
    compiled_.reset(compiled, OV(api_, ov_compiled_model_free));
  }

  std::optional<std::string> property(const char* key) const {
    char* value = nullptr;
    if (OV(api_, ov_compiled_model_get_property)(compiled_.get(), key, &value) != OK) return std::nullopt;
    return api_.take_string(value);
  }

  // AUTO and HETERO do not answer for the devices that they hand the model to, so those are asked for their defaults.
  std::vector<std::string> values_in_effect(const char* key, const Config& config) const {
    if (const auto value = property(key)) return {*value};
    if (config.properties.contains(key)) return {config.properties.at(key)};
    std::vector<std::string> values;
    if (config.properties.contains("EXECUTION_MODE_HINT") && config.properties.at("EXECUTION_MODE_HINT") == "ACCURACY")
      return values;
    for (const std::string& device : split(info_.device, " ,()")) {
      char* value = nullptr;
      if (!device.empty() && OV(api_, ov_core_get_property)(core_.get(), device.c_str(), key, &value) == OK)
        values.push_back(api_.take_string(value));
    }
    return values;
  }

  void report_precision(const char* key, const Config& config) {
    for (const std::string& value : values_in_effect(key, config)) {
      info_.settings[key] = value;
      for (const auto& [precision, name] : precision_names) {
        if (value == name) info_.precision = std::max(info_.precision.value_or(precision), precision);
      }
    }
  }

  // OpenVINO may merge several ONNX tensors into one that has all their names, and the C API returns an arbitrary one
  // of those. So the ports are named by position from the ONNX file where possible.
  std::vector<Port> ports(decltype(ov_compiled_model_inputs_size)* size_of,
                          decltype(ov_compiled_model_input_by_index)* port_at,
                          const std::vector<std::string>& onnx_names) const {
    size_t count = 0;
    api_.check(size_of(compiled_.get(), &count));
    std::vector<Port> found;
    for (size_t i = 0; i < count; ++i) {
      ov_output_const_port_t* port = nullptr;
      api_.check(port_at(compiled_.get(), i, &port));
      const std::shared_ptr<ov_output_const_port_t> owned(port, OV(api_, ov_output_const_port_free));
      found.push_back(api_.describe(port));
      if (onnx_names.size() == count) found.back().name = onnx_names[i];
    }
    return found;
  }

  const Api& api_;
  std::shared_ptr<ov_core_t> core_;
  std::shared_ptr<ov_compiled_model_t> compiled_;
  std::shared_ptr<ov_infer_request_t> request_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<InputBuffer> buffers_;
  SessionInfo info_;
  bool stateful_ = false;
  bool is_stepping_ = false;
};

// The OpenVINO library, opened through its C API.
class OpenVino : public Runtime {
 public:
  explicit OpenVino(const std::string& path) : api_(path) {}

  SessionInfo describe() override {
    const std::string devices = join(available_devices(api_, make_core(api_).get()), ", ");
    return {.version = api_.version(), .settings = {{"library", api_.library().path()}, {"devices", devices}}};
  }

  std::unique_ptr<Session> load(const Message& request) override { return std::make_unique<OvModel>(api_, request); }

 private:
  Api api_;
};

}  // namespace
}  // namespace twinrun::ov

int main(int argc, char** argv) {
  return twinrun::serve(argc, argv,
                        [](const std::string& path) { return std::make_unique<twinrun::ov::OpenVino>(path); });
}
