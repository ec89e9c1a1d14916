#include "runtime/built_ins.h"

#include <algorithm>

#include "core/text.h"

namespace twinrun {
namespace {

Option fp32_option() { return {"precision", "fp32"}; }

Capabilities onnxruntime_capabilities(const BackendSpec& spec) {
  const bool on_cpu = lowercase(spec.option("provider").value_or("cpu")).starts_with("cpu");
  const std::string level = spec.option("opt").value_or("all");
  Capabilities capabilities{.takes_onnx = true,
                            .perturbation = on_cpu ? Perturbation::graph_operator : Perturbation::none,
                            .follows_graph = on_cpu && level == "none",
                            .full_precision = fp32_option(),
                            .profiles = Option{"profile", "on"},
                            .runs_concurrently = true,
                            .own_format = "ORT",
                            .assumes_onnx = true,
                            .maps_weight_files = on_cpu,
                            .loads_fast = true};
  constexpr const char* spinning = "config.session.intra_op.allow_spinning";
  if (!spec.option(spinning)) capabilities.runs_alone = {spinning, "1"};
  bool below = false;
  for (const char* each : {"all", "extended", "basic", "none"}) {
    if (below) capabilities.optimizer_levels.emplace_back("opt", each);
    below = below || level == each;
  }
  return capabilities;
}

Capabilities openvino_capabilities(const BackendSpec&) {
  return {.takes_onnx = true,
          .full_precision = fp32_option(),
          .profiles = Option{"config.PERF_COUNT", "YES"},
          .runs_concurrently = true,
          .streams_option = "config.NUM_STREAMS",
          .own_format = "OpenVINO IR"};
}

Capabilities torch_capabilities(const BackendSpec&) {
  return {.perturbation = Perturbation::own_hooks,
          .full_precision = fp32_option(),
          .trace_calls = Option{"trace", "on"},
          .runs_alone = Option{"alone", "on"},
          .own_format = "PyTorch"};
}

Capabilities tensorrt_capabilities(const BackendSpec&) {
  return {.takes_onnx = true, .full_precision = fp32_option(), .own_format = "TensorRT engine"};
}

Capabilities iree_capabilities(const BackendSpec&) {
  return {.takes_onnx = true, .takes_functions = false, .own_format = "IREE module"};
}

Capabilities opencv_capabilities(const BackendSpec& spec) {
  Capabilities capabilities{.takes_onnx = true,
                            .takes_functions = false,
                            .keeps_low_ranks = false,
                            .keeps_types = false,
                            .assumes_onnx = true};
  if (spec.option("opt") != "none") capabilities.optimizer_levels = {{"opt", "none"}};
  return capabilities;
}

Capabilities evaluator_capabilities(const BackendSpec&) {
  return {.takes_onnx = true,
          .perturbation = Perturbation::graph_operator,
          .follows_graph = true,
          .assumes_onnx = true,
          .is_onnx_evaluator = true};
}

Capabilities exec_capabilities(const BackendSpec& spec) {
  return {.takes_onnx = spec.command.find("{model}") != std::string::npos, .keeps_process = false};
}

Capabilities live_capabilities(const BackendSpec& spec) {
  Capabilities capabilities = spec.option("torch") == "on" ? torch_capabilities(spec) : Capabilities{};
  capabilities.full_precision = fp32_option();
  capabilities.own_format.clear();
  capabilities.loads_file = false;
  capabilities.has_fixed_outputs = false;
  return capabilities;
}

std::vector<BuiltIn> make_built_ins() {
  constexpr Trust safe = Trust::safe;
  const OptionRule threads = {"threads", safe};
  const OptionRule cache = {"cache", safe, {"on", "off"}};
  std::vector<BuiltIn> table = {
      {.name = "onnxruntime",
       .place = {"onnxruntime", "capi", "libonnxruntime.so"},
       .options = {{"opt", safe, {"none", "basic", "extended", "all"}},
                   {"provider", safe},
                   {"precision", safe, {"fp32"}},
                   {"lib"},
                   {"python"},
                   threads,
                   {"plugin"},
                   {"ep.", safe},
                   {"config.", safe}},
       .capabilities = onnxruntime_capabilities,
       .trust = safe},
      {.name = "openvino",
       .place = {"openvino", "libs", "libopenvino_c.so"},
       .options = {{"device", safe},
                   {"precision", safe, {"fp32", "fp16", "bf16"}},
                   {"lib"},
                   {"python"},
                   threads,
                   {"plugin"},
                   {"config.", safe}},
       .capabilities = openvino_capabilities,
       .trust = safe},
      {.name = "torch",
       .place = {"torch"},
       .options = {{"weights"},
                   {"mode", safe, {"eval", "train"}},
                   {"device", safe},
                   {"precision", safe, {"fp32", "tf32", "fp16", "bf16"}},
                   {"python"},
                   threads,
                   {"plugin"}},
       .capabilities = torch_capabilities},
      {.name = "tensorrt",
       .place = {"tensorrt"},
       .options = {{"precision", safe, {"fp32", "tf32", "fp16"}},
                   {"device", safe},
                   {"profile", safe},
                   cache,
                   // This is safe because it applies only to an engine file, and that format needs --allow-code anyway.
                   {"host_code", safe, {"on", "off"}},
                   {"plugin"},
                   {"python"}},
       .capabilities = tensorrt_capabilities,
       .trust = safe},
      {.name = "iree",
       .place = {"iree.runtime"},
       .options = {{"target", safe}, {"device", safe}, {"flag", safe}, {"function", safe}, cache, {"python"}},
       .capabilities = iree_capabilities,
       .trust = safe},
      {.name = "opencv",
       .options = {{"opt", safe, {"none", "all"}}, threads},
       .capabilities = opencv_capabilities,
       .trust = safe},
      {.name = "onnx-reference",
       .place = {"onnx"},
       .options = {{"python"}},
       .capabilities = evaluator_capabilities,
       .trust = safe},
      {.name = "exec", .capabilities = exec_capabilities, .launch = Launch::command},
      {.name = "live",
       .options = {{"socket"}, {"object"}, {"torch"}},
       .capabilities = live_capabilities,
       .launch = Launch::socket},
  };
  // Every back end takes these two.
  for (BuiltIn& row : table) row.options.insert(row.options.end(), {{"model", safe}, {"name", safe}});
  return table;
}

}  // namespace

const std::vector<BuiltIn>& built_ins() {
  static const std::vector<BuiltIn> table = make_built_ins();
  return table;
}

const BuiltIn* find_built_in(std::string_view name) {
  const auto found = std::ranges::find(built_ins(), name, &BuiltIn::name);
  return found == built_ins().end() ? nullptr : &*found;
}

const OptionRule* find_option(const BuiltIn& built_in, const std::string& key) {
  const auto found = std::ranges::find_if(built_in.options, [&](const OptionRule& rule) {
    return rule.key.ends_with('.') ? key.starts_with(rule.key) : key == rule.key;
  });
  return found == built_in.options.end() ? nullptr : &*found;
}

Capabilities capabilities_by_name(const std::string& name) {
  const BuiltIn* built_in = find_built_in(name);
  return built_in == nullptr ? Capabilities{} : built_in->capabilities({.name = name});
}

std::string independent_runtime_flag(const std::string& name) {
  return name == "openvino" ? std::string("--ref ") + plain_runtime_spec : "--test openvino";
}

}  // namespace twinrun
