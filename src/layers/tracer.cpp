#include "layers/tracer.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "data/binding.h"
#include "graph/cut.h"
#include "model/format.h"

namespace twinrun {
namespace {

bool traces_own_format(const ModelOnBackend& side) {
  const Capabilities capabilities = side.backend->capabilities();
  return capabilities.trace_layers && is_own_format(side.model, capabilities);
}

}  // namespace

TraceSource TraceSource::of(Runner& runner) {
  const OwnPrecision& own = runner.own_precision();
  return {runner.side(), runner.gives_layers(),
          is_integer(own.weights) && !runner.lowered_precision() && !runner.info().settings.contains("compiled"),
          &runner};
}

bool TraceSource::can_trace() const {
  return gives_layers || side.can_cut() || side.backend->capabilities().trace_calls || traces_own_format(side);
}

bool TraceSource::takes_substitutes() const {
  const Capabilities capabilities = side.backend->capabilities();
  return !gives_layers &&
         (side.can_cut() || capabilities.trace_calls || (traces_own_format(side) && capabilities.perturb_layers));
}

Tracer::Tracer(const TraceSource& source, bool is_reference, const Settings& settings)
    : side_(source.side), settings_(settings) {
  const Capabilities capabilities = side_.backend->capabilities();
  if (source.gives_layers) {
    runner_.emplace(side_);
  } else if (side_.can_cut()) {
    outline_.emplace(side_.onnx());
    if (is_reference && !capabilities.follows_graph) side_ = on_plain_runtime(side_, settings);
  } else if (capabilities.trace_calls) {
    records_calls_ = true;
    if (source.loaded != nullptr && source.loaded->is_open()) {
      borrowed_ = source.loaded;
    } else {
      runner_.emplace(side_.with(*capabilities.trace_calls));
    }
  } else if (capabilities.traces_on_request && !is_reference && source.loaded != nullptr && source.loaded->is_open()) {
    borrowed_ = source.loaded;
  } else if (capabilities.trace_layers) {
    if (is_reference && capabilities.perturb_layers) side_ = side_.with(*capabilities.perturb_layers);
    runner_.emplace(side_.with(*capabilities.trace_layers));
  }
}

Trace Tracer::run(const Tensors& inputs, const Tensors& substitutes, const std::optional<Rounding>& rounding,
                  const std::vector<std::string>& wanted) {
  if (outline_) return run_graph(*outline_, inputs, substitutes, rounding);
  if (borrowed_ != nullptr && !records_calls_)
    return trace_of_layers(borrowed_->run_traced(inputs, {{std::string(layers_output), Tensor()}}, rounding));
  if (borrowed_ != nullptr)
    return trace_of_calls(borrowed_->run_traced(inputs, asking_for_calls(substitutes, wanted), rounding).outputs);
  if (!runner_) fail_runtime("{} shows no inner tensors", side_.label);
  const TracedRun run = runner_->run_traced(inputs, substitutes, rounding);
  return records_calls_ ? trace_of_calls(run.outputs) : trace_of_layers(run);
}

void Tracer::know_types(const Tensors& values) {
  for (const auto& [name, value] : values) types_.try_emplace(name, value.dtype());
}

Trace Tracer::run_graph(const GraphOutline& outline, const Tensors& inputs, const Tensors& substitutes,
                        const std::optional<Rounding>& rounding) {
  const graph::Model& model = side_.onnx();
  Tensors values = adapt(inputs, model.inputs(), side_.model);
  Tensors fed = values;
  for (const auto& [name, value] : substitutes) put(fed, name, outline.as_stored(name, value, types_.at(name)));
  std::map<std::string, Shape> shapes;
  for (const auto& [name, value] : fed) shapes[name] = value.shape();
  if (rebuilt_.backend == nullptr || shapes != fed_shapes_) {
    fed_shapes_ = shapes;
    rebuilt_ = side_.with(graph::isolated(model, graph::live_nodes(model), fed, graph::inner_tensors(model)));
    perturber_.reset();
    runner_.reset();
  }
  Tensors renamed = fed;
  for (NamedTensor& each : renamed) each.name = graph::fed_name(each.name);
  if (rounding) {
    Perturber& perturber = perturber_ ? *perturber_ : perturber_.emplace(rebuilt_, rebuilt_, settings_);
    auto results = perturber.run(renamed, *rounding);
    if (!results) fail_runtime("the noise of the layers could not be measured: {}", perturber.obstacle().reason);
    std::ranges::move(*results, std::back_inserter(values));
  } else {
    std::ranges::move((runner_ ? *runner_ : runner_.emplace(rebuilt_)).run(renamed), std::back_inserter(values));
  }
  know_types(values);
  Tensors outputs;
  for (const Port& port : model.outputs()) {
    const Tensor* value = find(fed, port.name) != nullptr ? find(fed, port.name) : find(values, port.name);
    if (value != nullptr) outputs.push_back({port.name, *value});
  }
  return outline.trace(std::move(values), outputs);
}

}  // namespace twinrun
