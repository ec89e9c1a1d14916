#include "runtime/built_ins.h"

#include <algorithm>

#include "core/text.h"

namespace twinrun {
namespace {

Option fp32_option() { return {"precision", "fp32"}; }

// From release 1.24. A release ignores the names that it does not know. The last ones mostly prepare the ground for
// other passes, and turning one of them off would cure the faults of those too.
std::vector<std::string> onnxruntime_passes() {
  return split(
      "Pad_Fusion ConvAddFusion ConvMulFusion ConvBNFusion MatMul_BatchNormalization_Fusion DivMulFusion FuseReluClip "
      "GemmSumFusion GemmTransposeFusion NotWhereFusion LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite "
      "CastChainElimination RemoveDuplicateCastTransformer EliminateSlice ExpandElimination NoopElimination "
      "PreShapeNodeElimination UnsqueezeElimination EliminateDropout ConvActivationFusion ConvAddActivationFusion "
      "GemmActivationFusion MatMulActivationFusion MatMulScaleFusion MatmulTransposeFusion GatherToSliceFusion "
      "GatherSliceToSplitFusion ReshapeFusion AttentionFusion GroupQueryAttentionFusion EmbedLayerNormFusion "
      "SkipLayerNormFusion SimplifiedLayerNormFusion BiasGeluFusion FastGeluFusion QuickGeluFusion GeluApproximation "
      "BiasSoftmaxFusion BiasDropoutFusion DynamicQuantizeMatMulFusion MatMulIntegerToFloatFusion MatMulNBitsFusion "
      "DoubleQDQPairsRemover QDQPropagationTransformer QDQFinalCleanupTransformer WeightBiasQuantization "
      "QDQS8ToU8Transformer QDQSelectorActionTransformer NchwcTransformer NhwcTransformer GeluFusionL1 GeluFusionL2 "
      "LayerNormFusionL1 LayerNormFusionL2 MatMulAddFusion TransposeOptimizer CastElimination EliminateIdentity "
      "CommonSubexpressionElimination ConstantSharing ConstantFolding",
      " ");
}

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
                            .loads_fast = true,
                            .optimizer_passes = onnxruntime_passes(),
                            .disabled_passes_option = "config.optimization.disable_specified_optimizers"};
  constexpr const char* packing = "config.session.disable_prepacking";
  if (on_cpu && !spec.option(packing)) capabilities.leaves_weights_mapped = {packing, "1"};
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
          .own_format = "OpenVINO IR",
          .trace_layers = Option{"trace", "on"},
          .perturb_layers = Option{"perturb", "on"},
          .may_move_channels = true,
          .may_saturate = true,
          .lists_weights = true,
          .needed_for_weights = Option{"trace", "on"}};
}

Capabilities litert_capabilities(const BackendSpec& spec) {
  Capabilities capabilities{.own_format = "LiteRT",
                            .trace_layers = Option{"trace", "on"},
                            .may_move_channels = true,
                            .may_reorder_ports = true,
                            .lists_weights = true};
  const std::string level = spec.option("opt").value_or("all");
  if (level == "all") capabilities.optimizer_levels.emplace_back("opt", "basic");
  if (level != "none") capabilities.optimizer_levels.emplace_back("opt", "none");
  return capabilities;
}

Capabilities ncnn_capabilities(const BackendSpec& spec) {
  Capabilities capabilities{.full_precision = fp32_option(),
                            .runs_alone = Option{"alone", "on"},
                            .own_format = "ncnn",
                            .trace_layers = Option{"trace", "on"},
                            .may_move_channels = true,
                            .lists_weights = true};
  if (spec.option("opt") != "none") capabilities.optimizer_levels = {{"opt", "none"}};
  return capabilities;
}

Capabilities torch_capabilities(const BackendSpec& spec) {
  const bool is_as_saved =
      spec.option("compile") != "on" && !spec.option("weights") && !spec.option("device") && !spec.option("precision");
  return {.perturbation = Perturbation::own_hooks,
          .full_precision = fp32_option(),
          .trace_calls = Option{"trace", "on"},
          .optimizer_levels =
              spec.option("compile") == "on" ? std::vector<Option>{{"compile", "off"}} : std::vector<Option>{},
          .runs_alone = Option{"alone", "on"},
          .own_format = "PyTorch",
          .lists_weights = true,
          .streams_folder = is_as_saved ? std::optional(Option{"stream", "on"}) : std::nullopt};
}

// Keras runs on PyTorch here, and so shows what a PyTorch model does.
Capabilities keras_capabilities(const BackendSpec& spec) {
  Capabilities capabilities = torch_capabilities(spec);
  capabilities.own_format = "Keras";
  return capabilities;
}

Capabilities sklearn_capabilities(const BackendSpec&) { return {.own_format = "scikit-learn"}; }

Capabilities tensorrt_capabilities(const BackendSpec&) {
  return {.takes_onnx = true,
          .full_precision = fp32_option(),
          .profiles = Option{"layer_times", "on"},
          .own_format = "TensorRT engine",
          .needs_symmetric_int8 = true};
}

Capabilities iree_capabilities(const BackendSpec& spec) {
  return {.takes_onnx = true,
          .takes_functions = false,
          .own_format = "IREE module",
          .takes_empty_tensors = spec.option("target") != "vulkan"};
}

Capabilities opencv_capabilities(const BackendSpec& spec) {
  Capabilities capabilities{.takes_onnx = true,
                            .takes_functions = false,
                            .keeps_low_ranks = false,
                            .keeps_types = false,
                            .assumes_onnx = true,
                            .takes_empty_tensors = false};
  if (spec.option("opt") != "none") capabilities.optimizer_levels = {{"opt", "none"}};
  return capabilities;
}

Capabilities executorch_capabilities(const BackendSpec&) { return {.own_format = "ExecuTorch", .lists_weights = true}; }

Capabilities llamacpp_capabilities(const BackendSpec&) {
  return {.full_precision = fp32_option(),
          .runs_alone = Option{"alone", "on"},
          .own_format = "GGUF",
          .trace_layers = Option{"trace", "on"},
          .perturb_layers = Option{"perturb", "on"},
          .lists_weights = true,
          .held_files = Option{"files", "on"},
          .traces_on_request = true};
}

Capabilities server_capabilities(const BackendSpec&) {
  return {.loads_file = false, .held_files = Option{"files", "on"}, .is_served = true};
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

std::vector<BuiltIn> runtime_rows() {
  constexpr Trust safe = Trust::safe;
  const OptionRule threads = {"threads", safe};
  const OptionRule stream = {"stream", safe, {"on", "off"}};
  return {
      {.name = "onnxruntime",
       .place = {"onnxruntime", "capi", "libonnxruntime.so"},
       .options = {{"opt", safe, {"none", "basic", "extended", "all"}},
                   {"provider", safe},
                   {"precision", safe, {"fp32"}},
                   {"lib"},
                   {"python"},
                   threads,
                   stream,
                   {"plugin"},
                   {"ep.", safe},
                   {"config.", safe}},
       .capabilities = onnxruntime_capabilities,
       .trust = safe,
       .distributions = {"onnxruntime"}},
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
       .trust = safe,
       .tracing_worker = "openvino-trace",
       .distributions = {"openvino"}},
      {.name = "torch",
       .place = {"torch"},
       .options = {{"weights"},
                   {"mode", safe, {"eval", "train"}},
                   {"compile", safe, {"on", "off"}},
                   {"device", safe},
                   {"precision", safe, {"fp32", "tf32", "fp16", "bf16"}},
                   {"python"},
                   threads,
                   stream,
                   {"plugin"}},
       .capabilities = torch_capabilities},
      {.name = "tensorrt",
       .place = {"tensorrt"},
       .options = {{"precision", safe, {"fp32", "tf32", "fp16"}},
                   {"device", safe},
                   {"profile", safe},
                   // This is safe because it applies only to an engine file, and that format needs --allow-code anyway.
                   {"host_code", safe, {"on", "off"}},
                   {"plugin"},
                   {"python"}},
       .capabilities = tensorrt_capabilities,
       .trust = safe},
      {.name = "iree",
       .place = {"iree.runtime"},
       .options = {{"target", safe}, {"device", safe}, {"flag", safe}, {"function", safe}, {"python"}},
       .capabilities = iree_capabilities,
       .trust = safe,
       .distributions = {"iree-base-runtime", "iree-base-compiler[onnx]"}},
  };
}

std::vector<BuiltIn> small_runtime_rows() {
  constexpr Trust safe = Trust::safe;
  const OptionRule threads = {"threads", safe};
  return {
      {.name = "litert",
       .place = {"ai_edge_litert"},
       .options =
           {{"opt", safe, {"none", "basic", "all"}}, {"io", safe, {"real", "raw"}}, threads, {"plugin"}, {"python"}},
       .capabilities = litert_capabilities,
       .trust = safe,
       .distributions = {"ai-edge-litert"}},
      {.name = "ncnn",
       .place = {"ncnn"},
       .options = {{"opt", safe, {"none", "all"}},
                   {"precision", safe, {"fp32", "fp16", "bf16"}},
                   {"batch", safe, {"on", "off"}},
                   threads,
                   {"config.", safe},
                   {"python"}},
       .capabilities = ncnn_capabilities,
       .trust = safe,
       .distributions = {"ncnn"}},
      {.name = "opencv",
       .options = {{"opt", safe, {"none", "all"}}, threads, {"python"}},
       .capabilities = opencv_capabilities,
       .trust = safe},
      {.name = "executorch",
       .place = {"executorch.runtime"},
       .options = {{"method", safe}, {"weights"}, {"delegate", safe, {"on", "off"}}, threads, {"plugin"}, {"python"}},
       .capabilities = executorch_capabilities,
       .trust = safe},
      {.name = "onnx-reference",
       .place = {"onnx"},
       .options = {{"python"}},
       .capabilities = evaluator_capabilities,
       .trust = safe},
  };
}

std::vector<BuiltIn> language_model_rows() {
  constexpr Trust safe = Trust::safe;
  return {
      {.name = "llamacpp",
       .place = {"gguf"},
       .options = {{"lib"},
                   {"cache_type", safe, {"f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"}},
                   {"flash_attention", safe, {"on", "off"}},
                   {"gpu_layers", safe},
                   {"precision", safe, {"fp32"}},
                   {"threads", safe},
                   {"python"}},
       .capabilities = llamacpp_capabilities,
       .trust = safe},
      // It sends the prompts, and a key, to whatever address it is given.
      {.name = "server",
       .place = {"numpy"},
       .options = {{"url"}, {"key_env"}, {"wait"}, {"python"}},
       .capabilities = server_capabilities},
  };
}

std::vector<BuiltIn> make_built_ins() {
  std::vector<BuiltIn> table = runtime_rows();
  std::ranges::move(small_runtime_rows(), std::back_inserter(table));
  std::ranges::move(language_model_rows(), std::back_inserter(table));
  table.push_back({.name = "keras",
                   .place = {"keras"},
                   .options = {{"threads", Trust::safe}, {"python"}},
                   .capabilities = keras_capabilities});
  table.push_back(
      {.name = "sklearn", .place = {"sklearn"}, .options = {{"python"}}, .capabilities = sklearn_capabilities});
  table.push_back({.name = "exec", .capabilities = exec_capabilities, .launch = Launch::command});
  table.push_back({.name = "live",
                   .options = {{"socket"}, {"object"}, {"torch"}},
                   .capabilities = live_capabilities,
                   .launch = Launch::socket});
  // TensorRT-RTX is a package of its own, with the same interface.
  const auto tensorrt = std::ranges::find(table, "tensorrt", &BuiltIn::name);
  BuiltIn rtx = *tensorrt;
  rtx.name = "tensorrt-rtx";
  rtx.place = {"tensorrt_rtx"};
  table.insert(tensorrt + 1, rtx);
  // Every back end takes these two.
  for (BuiltIn& row : table) row.options.insert(row.options.end(), {{"model", Trust::safe}, {"name", Trust::safe}});
  // Any worker can run on another machine. That logs in there as the user, so a manifest cannot ask for it by itself.
  // With cache=off it keeps neither the files that are sent there nor what it compiles.
  for (BuiltIn& row : table) {
    if (row.launch == Launch::worker)
      row.options.insert(row.options.end(), {{"host"}, {"cache", Trust::safe, {"on", "off"}}});
    if (!row.distributions.empty()) row.options.push_back({"version"});
  }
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

std::vector<BackendSpec> third_opinion_specs(const std::vector<std::string>& names) {
  std::vector<BackendSpec> specs;
  for (const char* text : {evaluator_spec, plain_runtime_spec, "openvino:precision=fp32", "opencv:opt=none"}) {
    if (const BackendSpec spec = parse_backend(text); std::ranges::count(names, spec.name) == 0) specs.push_back(spec);
  }
  return specs;
}

std::string independent_runtime_flag(const std::string& name) {
  return name == "openvino" ? std::string("--ref ") + plain_runtime_spec : "--test openvino";
}

}  // namespace twinrun
