#include "layers/onnx/agreement.h"

#include <algorithm>

#include "core/arrays.h"
#include "execution/flattened.h"
#include "execution/partial_run.h"
#include "execution/tensor_recorder.h"
#include "graph/operators.h"
#include "verdict/perturber.h"

namespace twinrun {
namespace {

double norm_of(const Tensor& tensor) { return std::sqrt(statistics(tensor, tensor).reference_squares); }

// Those of the `tensors` that depend on the `given` ones, computed anew. All others keep their recorded `values`.
Tensors run_after(const ModelOnBackend& side, Tensors given, const Tensors& values, std::vector<std::string> tensors) {
  std::set<std::string> later;
  for (const NamedTensor& named : given) later.merge(graph::computed_from(side.onnx(), named.name));
  std::erase_if(tensors, [&](const std::string& name) { return !later.contains(name); });
  std::ranges::copy_if(values, std::back_inserter(given),
                       [&](const NamedTensor& named) { return !later.contains(named.name); });
  return run_from(side, given, values, tensors);
}

Tensor sorted(const Tensor& tensor) {
  std::vector<double> values = to_doubles(tensor);
  std::ranges::sort(values, [](double a, double b) { return std::strong_order(a, b) < 0; });
  return from_doubles(tensor.dtype(), tensor.shape(), values);
}

}  // namespace

Aligner::Aligner(const GraphPair& models, const Tensors& inputs, const Settings& settings)
    : reference_(models.reference),
      test_(on_reference_runtime(reference_, models.test, settings)),
      rule_(models.rule),
      pairs_(models.outputs),
      noise_(rule_.precision) {
  inline_bodies(inputs);
  const auto trace = reference_.backend->capabilities().trace_calls;
  const ModelOnBackend exposed = trace ? reference_.with(*trace) : expose_all(reference_);
  reference_values_ = trace ? Runner(exposed).run(inputs) : TensorRecorder(reference_).run(inputs);
  test_values_ = TensorRecorder(test_).run(inputs);
  Perturber perturber(exposed, exposed, settings);
  Noise measured(rule_.precision, perturber, inputs);
  measured.set_reference(reference_values_, true);
  measured.add_runs_up_to(policy::few_noise_runs);
  noise_ = Noise(rule_.precision, measured.measured());
  noise_.set_reference({}, true);
  for (size_t i = 0; i < reference_values_.size(); ++i) {
    const auto& [name, value] = reference_values_[i];
    const ErrorProfile whole = whole_tensor_only(noise_.of(name, value));
    by_size_[value.size()].push_back(
        {i, norm_of(value), whole.bands.empty() ? 0 : whole.bands.front().l2 * rule_.limit()});
  }
}

void Aligner::inline_bodies(const Tensors& inputs) {
  const Flattened test = flattened(test_, inputs);
  const Flattened reference = reference_.graph ? flattened(reference_, inputs) : Flattened{reference_};
  // The fault is then in what decides the path, and the nodes on the two paths have nothing to do with it.
  if (test.paths.size() == reference.paths.size() && test.paths != reference.paths) {
    path_difference_ = "The two models take other branches of an If, or another number of turns of a Loop.";
    return;
  }
  test_ = test.side;
  reference_ = reference.side;
}

std::vector<Pair> Aligner::wrong_outputs(const Tensors& values) {
  std::vector<Pair> wrong = pairs_;
  std::erase_if(wrong, [&](const Pair& pair) { return judge_against(pair.reference, at(values, pair.test)).passed; });
  return wrong;
}

Judgement Aligner::judge_against(const std::string& reference_tensor, const Tensor& value) {
  return judge({reference_tensor, at(reference_values_, reference_tensor)}, value, noise_, rule_);
}

std::optional<std::string> Aligner::paired_output(const std::string& test_output) const {
  const auto pair = std::ranges::find(pairs_, test_output, &Pair::test);
  return pair == pairs_.end() ? std::nullopt : std::optional(pair->reference);
}

std::optional<Counterpart> Aligner::find_counterpart(const Tensor& value, bool any_order) {
  std::optional<Counterpart> best;
  std::vector<std::string> equals;
  const double norm = norm_of(value);
  for (const ReferenceNorm& candidate : by_size_[value.size()]) {
    // Two tensors are at least as far apart as their norms are, which rules out nearly all pairs at no cost.
    if (std::abs(norm - candidate.norm) > candidate.allowed) continue;
    const auto& [name, expected] = reference_values_[candidate.index];
    // So does one element, where many tensors have like norms.
    if (!any_order && value.size() > 0 && std::abs(item(value, 0) - item(expected, 0)) > candidate.allowed) continue;
    Judgement judgement = judge(reference_values_[candidate.index], value.reshape(expected.shape()), noise_, rule_);
    if (!judgement.passed && any_order) {
      Noise whole(rule_.precision, {{name, whole_tensor_only(noise_.of(name, expected))}});
      judgement =
          judge({name, sorted(expected)}, sorted(value).reshape(expected.shape()), whole, {rule_.precision, true});
    }
    if (judgement.passed && (!best || judgement.ratio < best->judgement.ratio)) best = {name, judgement};
    if (judgement.passed) equals.push_back(name);
  }
  if (best) best->equals = equals;
  return best;
}

Alignment Aligner::align(const Tensors& given, bool any_order) {
  const graph::Model& model = test_.onnx();
  Alignment alignment{.values = test_values_};
  if (!given.empty()) {
    ++runs_;
    const Tensors changed = run_after(test_, given, test_values_, graph::inner_tensors(model));
    const TensorIndex index(changed);
    for (auto& [name, value] : alignment.values) {
      if (const Tensor* now = index.find(name)) value = *now;
    }
  }
  for (const auto& [name, value] : alignment.values) {
    // Even a wrong Transpose gives the reference's values in some order, so such a node must agree in order too.
    const auto producer = model.producer(name);
    const bool computed = producer && !graph::only_rearranges(model.nodes()[*producer]);
    if (auto counterpart = find_counterpart(value, any_order && computed)) alignment.counterparts[name] = *counterpart;
  }
  std::vector<std::string> open;
  for (const Pair& pair : wrong_outputs(alignment.values)) open.push_back(pair.test);
  std::set<size_t> diverging;
  while (!open.empty()) {
    const auto producer = model.producer(open.back());
    open.pop_back();
    if (!producer || !diverging.insert(*producer).second) continue;
    for (const std::string& read : model.nodes()[*producer].reads) {
      if (!model.is_constant(read) && !alignment.counterparts.contains(read)) open.push_back(read);
    }
  }
  alignment.diverging = {diverging.begin(), diverging.end()};
  return alignment;
}

}  // namespace twinrun
