#include "diagnosis/locate/prober.h"

#include <algorithm>
#include <future>

#include "core/arrays.h"
#include "core/progress.h"
#include "execution/partial_run.h"
#include "execution/tensor_recorder.h"
#include "graph/facts.h"
#include "passes/check_run.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

Tensors pick(const Tensors& values, const std::vector<Port>& ports) {
  Tensors picked;
  for (const Port& port : ports) picked.push_back({port.name, at(values, port.name)});
  return picked;
}

// Runs the rest of the model on the reference, starting from the `wrong` tensors, and returns the outputs' worst ratio.
double effect_on_outputs(const ModelOnBackend& reference, const MatchRule& rule, const Tensors& wrong,
                         const Tensors& values, Perturber& whole_model, const std::vector<FailedSample>& measured) {
  const Tensors inputs = pick(values, reference.onnx().inputs());
  std::vector<Port> outputs = reference.onnx().outputs();
  std::erase_if(outputs,
                [&](const Port& port) { return std::ranges::count(rule.criteria.ignored_outputs, port.name) > 0; });
  const Tensors expected = pick(values, outputs);
  const auto known = std::ranges::find_if(measured, [&](const FailedSample& each) {
    const auto has_noise = [&](const NamedTensor& output) { return each.noise.contains(output.name); };
    return std::ranges::all_of(expected, has_noise) &&
           std::ranges::equal(each.sample.tensors, inputs, identical, &NamedTensor::tensor, &NamedTensor::tensor);
  });
  Noise noise =
      known != measured.end() ? Noise(rule.precision, known->noise) : Noise(rule.precision, whole_model, inputs);
  noise.set_reference(expected);
  try {
    return worst_ratio(expected, run_from(reference, wrong, values, names_of(expected)), noise,
                       rule.for_inner_tensors(), policy::probe_noise_runs);
  } catch (const Error&) {
    return INFINITY;  // The rest of the model cannot even take these results.
  }
}

}  // namespace

Prober::Prober(ModelOnBackend reference, ModelOnBackend test, const std::vector<Tensors>& samples, MatchRule rule,
               Settings settings)
    : reference_(std::move(reference)),
      test_(std::move(test)),
      rule_(std::move(rule)),
      settings_(std::move(settings)),
      shape_tensors_(graph::shape_tensors(model())) {
  TensorRecorder recorder(reference_);
  size_t bytes = 0;
  for (const Tensors& sample : samples) {
    if (bytes * (values_.size() + 1) > policy::most_probe_value_bytes) break;
    Tensors recorded = recorder.run(sample);
    const auto same_shape = [](const NamedTensor& a, const NamedTensor& b) {
      return a.tensor.shape() == b.tensor.shape();
    };
    if (!values_.empty() && !std::ranges::equal(recorded, values(), same_shape)) continue;
    for (const NamedTensor& named : recorded) bytes += values_.empty() ? named.tensor.nbytes() : 0;
    values_.push_back(std::move(recorded));
  }
}

graph::Model Prober::cut(const graph::Boundary& part) const {
  // Shape tensors that enter the cut become constants, as they would when a runtime folds the whole model. They stay
  // inputs if the cut would otherwise have none.
  const auto is_shape = [&](const std::string& name) { return shape_tensors_.contains(name); };
  const bool freeze = !std::ranges::all_of(part.inputs, is_shape);
  std::vector<Port> inputs;
  Tensors frozen;
  for (const std::string& name : part.inputs) {
    const NamedTensor value = {name, at(values(), name)};
    if (freeze && is_shape(name)) {
      frozen.push_back(value);
    } else {
      const auto own = std::ranges::find(model().inputs(), name, &Port::name);
      inputs.push_back(own != model().inputs().end() ? *own : port_of(value));
    }
  }
  std::vector<Port> outputs;
  outputs.reserve(part.outputs.size());
  for (const std::string& name : part.outputs) outputs.push_back(open_port({name, at(values(), name)}));
  return graph::cut(model(), part.nodes, inputs, outputs, frozen);
}

Replay Prober::run_cut(const graph::Model& part, std::vector<Tensors>& samples, bool recorded) {
  const ModelOnBackend reference = reference_.with(part);
  Perturber perturber(reference, reference, settings_);
  auto opened = std::async(std::launch::async, [&] { perturber.open(rule_.precision); });
  Runner test(test_.with(part));
  // A reference that optimises may compute the cut differently than it did with every tensor exposed. Its recorded
  // outputs are then of no use, and it runs the cut too.
  std::optional<Runner> own;
  if (!recorded || !reference.backend->capabilities().follows_graph) own.emplace(reference);
  opened.get();

  Replay worst{.model = part, .rule = {rule_.precision, rule_.quantized && graph::is_quantized(part)}, .ratio = -1};
  for (size_t i = 0; i < samples.size() && !worst.fails(); ++i) {
    const Tensors inputs = pick(samples[i], part.inputs());
    Noise noise(rule_.precision, perturber, inputs);
    auto fetched = std::async(std::launch::async, [&] { noise.prefetch(); });
    const Tensors expected = own ? own->run(inputs) : pick(samples[i], part.outputs());
    const Tensors got = test.run(inputs);
    fetched.get();
    noise.set_reference(expected);
    const double ratio = worst_ratio(expected, got, noise, worst.rule, policy::probe_noise_runs);
    if (ratio > worst.ratio) worst = {part, inputs, expected, got, noise.measured(), worst.rule, ratio};
    // The next cut, which is a part of this one, tries this sample first.
    if (worst.fails()) std::swap(samples[i], samples.front());
  }
  return worst;
}

std::optional<Replay> Prober::probe(const graph::NodeSet& nodes, const std::vector<std::string>& exposed) {
  if (const auto known = known_.find(nodes); known != known_.end() && exposed.empty()) return known->second;
  graph::Boundary part = graph::boundary(model(), nodes);
  for (const std::string& name : exposed) {
    if (find(values(), name) != nullptr && std::ranges::count(part.outputs, name) == 0) part.outputs.push_back(name);
  }
  if (part.outputs.empty()) return std::nullopt;
  report_progress(settings_.progress, "Probing", ++probes_);
  std::optional<Replay> replay;
  try {
    replay = run_cut(cut(part), values_, true);
  } catch (const Error& error) {
    refusal_ = error.what();
  }
  if (exposed.empty()) {
    known_[nodes] = replay;
    // The test side's outputs are read again only if they failed, so the others are freed.
    if (auto& kept = known_[nodes]; kept && !kept->fails()) kept->got.clear();
  }
  return replay;
}

bool Prober::fails(const graph::NodeSet& nodes) {
  const auto replay = probe(nodes);
  return replay && replay->fails();
}

std::optional<Replay> Prober::narrowed_along(const Replay& replay, size_t axis) {
  const Tensor& expected = replay.expected.front().tensor;
  const Tensor& got = at(replay.got, replay.expected.front().name);
  if (expected.shape().size() < axis + 2 || expected.shape()[axis] < 2 || got.shape() != expected.shape())
    return std::nullopt;
  const int64_t worst = unravel_index(statistics(expected, got).max_abs_index, expected.shape())[axis];
  const auto slice = [&](Tensors tensors) {
    for (auto& [name, tensor] : tensors) {
      const bool along =
          tensor.shape().size() == expected.shape().size() && tensor.shape()[axis] == expected.shape()[axis];
      if (along) tensor = take(tensor, axis, {worst});
    }
    return tensors;
  };
  std::vector<Tensors> samples = {slice(replay.inputs)};
  try {
    Replay narrow = run_cut(graph::resized(replay.model, samples.front()), samples, false);
    const bool alike = narrow.ratio_of(narrow.expected, slice(replay.expected)) <= narrow.rule.limit() &&
                       narrow.ratio_of(narrow.got, slice(replay.got)) <= narrow.rule.limit();
    if (alike && narrow.ratio > policy::narrowed_repro_in_limits * narrow.rule.limit()) return narrow;
  } catch (const Error&) {
    return std::nullopt;  // A weight or a constant needs the axis to keep its size.
  }
  return std::nullopt;
}

Replay Prober::narrowed(Replay replay) {
  for (const size_t axis : {0, 1}) replay = narrowed_along(replay, axis).value_or(replay);
  return replay;
}

std::future<double> Prober::effect(const Replay& replay, Perturber& whole_model,
                                   const std::vector<FailedSample>& measured) {
  const auto sample = std::ranges::find_if(values_, [&](const Tensors& each) {
    return std::ranges::all_of(replay.inputs,
                               [&](const NamedTensor& input) { return identical(input.tensor, at(each, input.name)); });
  });
  return std::async(std::launch::async, effect_on_outputs, reference_, rule_, replay.got,
                    sample == values_.end() ? values_.front() : *sample, std::ref(whole_model), std::cref(measured));
}

}  // namespace twinrun
