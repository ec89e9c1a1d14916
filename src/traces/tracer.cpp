#include "traces/tracer.h"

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

bool can_trace(const Runner& runner) {
  const ModelOnBackend& side = runner.side();
  return runner.gives_layers() || side.can_cut() || side.backend->capabilities().trace_calls || traces_own_format(side);
}

Tracer::Tracer(const Runner& runner, const std::vector<Option>& overrides, bool is_reference, const Settings& settings)
    : side_(runner.side()), settings_(settings) {
  std::ranges::copy(overrides, std::back_inserter(side_.overrides));
  const Capabilities capabilities = side_.backend->capabilities();
  if (runner.gives_layers()) {
    runner_.emplace(side_);
  } else if (side_.can_cut()) {
    kind_ = Kind::graph;
    takes_substitutes_ = is_reference;
    if (is_reference && !capabilities.follows_graph) side_ = on_plain_runtime(side_, settings);
  } else if (capabilities.trace_calls) {
    kind_ = Kind::calls;
    takes_substitutes_ = is_reference;
    runner_.emplace(side_.with(*capabilities.trace_calls));
  } else if (capabilities.trace_layers) {
    takes_substitutes_ = is_reference && capabilities.perturb_layers;
    if (is_reference && capabilities.perturb_layers) side_ = side_.with(*capabilities.perturb_layers);
    runner_.emplace(side_.with(*capabilities.trace_layers));
  }
}

LayerTrace Tracer::run(const Tensors& inputs, const Tensors& substitutes, const std::optional<Rounding>& rounding) {
  if (kind_ == Kind::graph) return run_graph(inputs, substitutes, rounding);
  if (!runner_) fail_runtime("{} shows no inner tensors", side_.label);
  const TracedRun run = runner_->run_traced(inputs, substitutes, rounding);
  return kind_ == Kind::calls ? trace_of_calls(run.outputs) : trace_of_layers(run);
}

LayerTrace Tracer::run_graph(const Tensors& inputs, const Tensors& substitutes,
                             const std::optional<Rounding>& rounding) {
  const graph::Model& model = side_.onnx();
  Tensors values = adapt(inputs, model.inputs(), side_.model);
  Tensors fed = values;
  for (const auto& [name, value] : substitutes)
    put(fed, name, astype(value, model.port(name).dtype.value_or(DType::float32)));
  if (!runner_ || names_of(fed) != fed_names_) {
    fed_names_ = names_of(fed);
    rebuilt_ = side_.with(graph::isolated(model, graph::live_nodes(model), fed, graph::inner_tensors(model)));
    perturber_.reset();
    runner_.emplace(rebuilt_);
  }
  Tensors renamed = fed;
  for (NamedTensor& each : renamed) each.name = graph::fed_name(each.name);
  if (rounding && !perturber_) perturber_.emplace(rebuilt_, rebuilt_, settings_);
  auto results = rounding && perturber_ ? perturber_->run(renamed, *rounding) : runner_->run(renamed);
  if (!results) fail_runtime("the noise of the layers could not be measured");
  std::ranges::move(*results, std::back_inserter(values));
  Tensors outputs;
  for (const Port& port : model.outputs()) {
    const Tensor* value = find(fed, port.name) != nullptr ? find(fed, port.name) : find(values, port.name);
    if (value != nullptr) outputs.push_back({port.name, *value});
  }
  return trace_of_graph(model, values, outputs);
}

}  // namespace twinrun
