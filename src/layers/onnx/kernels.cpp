#include "layers/onnx/kernels.h"

#include <algorithm>
#include <future>

#include "core/fail.h"
#include "graph/facts.h"
#include "graph/whole_pairs.h"
#include "layers/onnx/flaws.h"

namespace twinrun {
namespace {

// The tensors between a DequantizeLinear, an operator and its QuantizeLinear stay hidden, so that a runtime can still
// fuse those into an integer kernel.
bool is_inside_kernel(const graph::Model& model, const std::string& tensor, size_t producer) {
  const auto quantizes = [&](size_t reader) { return model.nodes()[reader].op == "QuantizeLinear"; };
  return !model.is_output(tensor) &&
         (model.nodes()[producer].op == "DequantizeLinear" || std::ranges::all_of(model.consumers(tensor), quantizes));
}

// The inputs, and the real tensors between the kernels.
Tensors values_between_kernels(const graph::Model& model, const Tensors& values) {
  const std::set<std::string> shapes = graph::shape_tensors(model);
  Tensors kept;
  std::set<std::string> names;
  for (const auto& [name, value] : values) {
    const auto producer = model.producer(name);
    const bool is_real = value.size() > 0 && (is_float(value.dtype()) || graph::quantization_of(model, name));
    const bool is_between =
        !producer || (is_real && !shapes.contains(name) && !is_inside_kernel(model, name, *producer));
    if (is_between && names.insert(name).second) kept.push_back({name, value});
  }
  return kept;
}

}  // namespace

LayerReport judge_kernels(const LayerTask& task, const Trace& trace, double least_error) {
  const ModelOnBackend& trusted = task.reference.side;
  const graph::Model& model = trusted.onnx();
  const graph::NodeSet live = graph::live_nodes(model);
  const Tensors values = values_between_kernels(model, trace.stored());
  Tensors fed = values;
  for (NamedTensor& each : fed) each.name = graph::fed_name(each.name);

  // The test side's model may store its weights otherwise, and has the same nodes.
  const graph::Model& own = task.test.side.onnx();
  auto running = std::async(std::launch::async, [&] {
    return Runner(task.test.side.with(graph::with_whole_pairs(graph::isolated(own, live, values), own))).run(fed);
  });
  const ModelOnBackend alone = trusted.with(graph::isolated(model, live, values));
  Perturber perturber(alone, alone, task.settings);
  const GraphOutline outline(model, GraphOutline::Integers::all);
  Tensors outputs;
  for (const Pair& pair : task.outputs) outputs.push_back({pair.test, at(trace.stored(), pair.test)});
  const Trace reference = outline.trace(trace.stored(), outputs);
  Tensors results = running.get();
  std::ranges::copy_if(values, std::back_inserter(results),
                       [&](const NamedTensor& each) { return !model.producer(each.name); });
  const Trace test = outline.trace(std::move(results), task.given);
  const TracePair traces{reference, test, task.outputs, task.rule, true, task.settings.seed};

  AlignedTraces aligned{reference};
  for (const auto& [name, value] : values) {
    if (const Tensor* got = test.find(name))
      aligned.layers.push_back({.tensor = name, .counterpart = {name}, .got = *got});
  }
  // The outputs are those of the whole run. They show what a fault costs, and are no layers to be judged.
  std::ranges::move(output_layers(traces), std::back_inserter(aligned.layers));
  delimit(aligned.layers, reference, test);
  LayerNoise noise{.precision = noise_precision(traces), .same_model = true};
  for (int draw = 0; draw == 0 || (draw < policy::most_layer_noise_runs &&
                                   std::ranges::any_of(aligned.layers, &LayerPair::wants_more_noise));
       ++draw) {
    const uint64_t seed = task.settings.seed * policy::most_layer_noise_runs + static_cast<uint64_t>(draw);
    auto moved = perturber.run(fed, make_rounding(noise.precision, seed));
    if (!moved) fail_runtime("the noise of the layers could not be measured: {}", perturber.obstacle().reason);
    add_movements(noise.by_rounding, reference, outline.trace(std::move(*moved), {}), names_of(values));
    for (LayerPair& layer : aligned.layers) {
      if (!layer.is_output) measure_layer(layer, reference.find(layer.tensor), reference, test, noise);
    }
  }

  const Tensors inputs = task.samples.at(task.index).tensors;
  std::optional<Tracer> tracer;
  const Rerun rerun = [&](const Tensors& substitutes, const std::optional<Rounding>& rounding, const auto& wanted) {
    if (!tracer) tracer.emplace(task.reference, true, task.settings).know_types(trace.stored());
    return tracer->run(inputs, substitutes, rounding, wanted);
  };
  EffectMeter meter(traces, aligned.layers, rerun, inputs, least_error);
  const auto flaw_of = [&](const LayerPair& layer) { return kernel_flaw(own, places_of(test, layer.nodes), layer); };
  LayerReport report = report_on(traces, aligned, meter, {.real_inputs = false, .flaw_of = flaw_of});
  // A value that is too large for one layer's type is so for the next, which got it only from the trusted runtime.
  std::set<std::string> after_overflow;
  for (LayerFault& fault : report.faults) {
    fault.is_kernel = true;
    if (std::isfinite(fault.layer.ratio)) continue;
    std::set<std::string> later = graph::computed_from(model, fault.layer.tensor);
    later.erase(fault.layer.tensor);
    after_overflow.merge(later);
  }
  std::erase_if(report.faults, [&](const LayerFault& fault) {
    return !std::isfinite(fault.layer.ratio) && after_overflow.contains(fault.layer.tensor);
  });
  // Cutting stops most fusion, and the layers say nothing of a run that is much further off than they explain.
  if (report.gap.empty() && report.faults.empty() && report.output_error > policy::most_unexposed_error * least_error &&
      report.output_error > policy::most_unexposed_error * meter.output_noise())
    report.gap = "each layer is right when it is cut out, and the whole model is further off than that explains";
  return report;
}

}  // namespace twinrun
