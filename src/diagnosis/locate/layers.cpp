#include "diagnosis/locate/layers.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "checks/nodes.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "data/binding.h"
#include "diagnosis/locate/alignment.h"
#include "diagnosis/locate/calls.h"
#include "diagnosis/locate/layer_status.h"
#include "diagnosis/locate/traced.h"
#include "execution/tensor_recorder.h"
#include "graph/describe.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

Layer layer_of(const graph::Model& model, const std::string& tensor, const Tensors& values) {
  const size_t node = model.producer(tensor).value_or(0);
  return {.node = model.nodes()[node].name, .description = graph::describe(model, node, values), .tensor = tensor};
}

// The status of a layer of one model on two back ends, from its two ratios.
LayerStatus status_by_ratios(const Layer& layer, const MatchRule& rule) {
  if (layer.own_noise_ratio > rule.limit()) return LayerStatus::made;
  return layer.noise_ratio > rule.limit() ? LayerStatus::inherited : LayerStatus::ok;
}

// Compares the layers of one model on two back ends. Only one sample's tensors are held at a time.
class LayerStream {
 public:
  LayerStream(const ModelOnBackend& reference, const ModelOnBackend& test, const MatchRule& rule,
              const Settings& settings)
      : reference_(reference),
        rule_(rule.for_inner_tensors()),
        settings_(settings),
        tensors_(graph::inner_tensors(reference.onnx())),
        totals_(tensors_.size()),
        noise_shares_(tensors_.size()) {
    const ModelOnBackend exposed = expose_all(reference);
    auto loading = std::async(std::launch::async, [&] { test_ = std::make_unique<Runner>(test.with(exposed.onnx())); });
    perturber_ = std::make_unique<Perturber>(exposed, exposed, settings);
    perturber_->open(rule_.precision);
    // Where the perturber with its noise turned off gives the reference's own results, it is used for those too. That
    // saves another process with every tensor exposed.
    if (!perturber_->shares_baseline() || !perturber_->obstacle().reason.empty())
      reference_runner_ = std::make_unique<Runner>(exposed);
    loading.get();
  }

  std::vector<Layer> run(const Samples& samples) {
    std::optional<size_t> worst_sample;
    size_t most_failures = 0;
    for (size_t index = 0; index < samples.size(); ++index) {
      report_progress(settings_.progress, "Comparing layers", index, samples.size());
      if (const size_t failures = add(samples.at(index).tensors); failures > most_failures) {
        most_failures = failures;
        worst_sample = index;
      }
    }
    perturber_.reset();
    reference_runner_.reset();
    if (worst_sample) measure_own_errors(samples.at(*worst_sample).tensors);
    for (size_t i = 0; i < layers_.size(); ++i) {
      Layer& layer = layers_[i];
      layer.relative_l2 = totals_[i].relative_l2();
      if (layer.max_abs_error == 0 && layer.noise_ratio > 0)
        layer.max_abs_error = layer.relative_l2 =
            NAN;  // It failed without a measurable error, as when the shapes differ.
      layer.status = to_string(status_by_ratios(layer, rule_));
    }
    return layers_;
  }

 private:
  Tensors run_reference(const Tensors& inputs) {
    if (!reference_runner_) {
      if (auto outputs = perturber_->run(inputs, {})) return std::move(*outputs);
      reference_runner_ = std::make_unique<Runner>(expose_all(reference_));
    }
    return reference_runner_->run(inputs);
  }

  // A layer's noise stays in proportion to the layer's values from sample to sample. So the last measurement is scaled
  // to this sample, and the noise is measured again only if the error then comes near the limit.
  Judgement judge_layer(size_t index, const NamedTensor& expected, const Tensor& got, Noise& noise) {
    const auto size_of = [](const Statistics& found) {
      return Band{.l2 = std::sqrt(found.reference_squares), .peak = found.reference_peak()};
    };
    if (const Band& share = noise_shares_[index]; share.l2 > 0 && expected.tensor.shape() == got.shape()) {
      const Statistics found = statistics(expected.tensor, got);
      const Band size = size_of(found);
      const double ratio = std::max(std::sqrt(found.error_squares) / (share.l2 * size.l2),
                                    found.max_abs_error / (share.peak * size.peak));
      if (found.nonfinite_unequal == 0 && ratio <= policy::near_limit_share * rule_.limit())
        return {.ratio = ratio, .statistics = found};
    }
    Judgement judgement = judge(expected, got, noise, rule_, policy::layer_noise_runs);
    if (const Band size = size_of(judgement.statistics);
        size.l2 > 0 && is_float(got.dtype()) && noise.is_measured(expected.name)) {
      const Band measured = noise.of(expected.name, expected.tensor).bands.back();
      noise_shares_[index] = {.l2 = measured.l2 / size.l2, .peak = measured.peak / size.peak};
    }
    return judgement;
  }

  // Returns how many layers fail.
  size_t add(const Tensors& inputs) {
    auto running = std::async(std::launch::async, [&] { return test_->run(inputs); });
    Tensors expected = run_reference(inputs);
    Noise noise(rule_.precision, *perturber_, inputs);
    noise.set_reference(expected, true);
    if (layers_.empty()) noise.add_run();
    const Tensors got = running.get();
    if (layers_.empty()) {
      std::ranges::copy(inputs, std::back_inserter(expected));
      for (const std::string& tensor : tensors_) layers_.push_back(layer_of(reference_.onnx(), tensor, expected));
    }
    const TensorIndex expected_by_name(expected);
    const TensorIndex got_by_name(got);
    size_t failures = 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const std::string& name = tensors_[i];
      const Judgement judgement = judge_layer(i, {name, expected_by_name.at(name)}, got_by_name.at(name), noise);
      layers_[i].noise_ratio = std::max(layers_[i].noise_ratio.value_or(0), judgement.ratio);
      layers_[i].max_abs_error = std::max(layers_[i].max_abs_error, judgement.statistics.max_abs_error);
      accumulate(totals_[i], judgement.statistics);
      failures += judgement.passed ? 0 : 1;
    }
    return failures;
  }

  // Runs every node once more on the reference, on the inputs that it had on the test side. The node then ran on the
  // same inputs on both sides, so any difference is its own.
  void measure_own_errors(const Tensors& inputs) {
    const graph::Model& model = reference_.onnx();
    Tensors values = adapt(inputs, model.inputs(), reference_.model);
    for (NamedTensor& named : test_->run(inputs)) {
      if (model.producer(named.name) && !model.is_constant(named.name)) values.push_back(std::move(named));
    }
    test_.reset();
    Tensors fed;
    for (const auto& [name, value] : values) fed.push_back({graph::fed_name(name), value});
    const ModelOnBackend alone = reference_.with(graph::isolated(model, graph::live_nodes(model), values));
    const Tensors expected = Runner(alone).run(fed);
    Perturber perturber(alone, alone, settings_);
    Noise noise(rule_.precision, perturber, fed);
    noise.set_reference(expected, true);
    const TensorIndex expected_by_name(expected);
    const TensorIndex got_by_name(values);
    for (Layer& layer : layers_) {
      layer.own_noise_ratio = judge({layer.tensor, expected_by_name.at(layer.tensor)}, got_by_name.at(layer.tensor),
                                    noise, rule_, policy::layer_noise_runs)
                                  .ratio;
    }
  }

  ModelOnBackend reference_;
  MatchRule rule_;
  const Settings& settings_;
  std::vector<std::string> tensors_;
  std::vector<Statistics> totals_;
  std::vector<Band> noise_shares_;  // Each layer's last measured noise, relative to the size of its values.
  std::vector<Layer> layers_;
  std::unique_ptr<Runner> test_;
  std::unique_ptr<Runner> reference_runner_;  // Null while the perturber gives the reference's results.
  std::unique_ptr<Perturber> perturber_;
};

// Lists the test model's layers, aligned by value with the reference model's on one sample.
std::vector<Layer> aligned_layers(const CheckRun& check_run, const Tensors& inputs, const Settings& settings) {
  Aligner aligner(check_run, inputs, settings);
  const Alignment alignment = aligner.align({});
  const graph::Model& model = aligner.test().onnx();
  const auto is_diverging = [&](const std::string& tensor) {
    const auto producer = model.producer(tensor);
    return producer && std::ranges::binary_search(alignment.diverging, *producer);
  };
  std::vector<Layer> layers;
  for (const std::string& tensor : graph::inner_tensors(model)) {
    Layer& layer = layers.emplace_back(layer_of(model, tensor, alignment.values));
    std::optional<Judgement> judgement;
    if (const auto reference_name = aligner.paired_output(tensor).value_or(tensor); is_diverging(tensor)) {
      const bool inherits = std::ranges::any_of(model.nodes()[model.producer(tensor).value_or(0)].reads, is_diverging);
      layer.status = to_string(inherits ? LayerStatus::inherited : LayerStatus::made);
      if (find(aligner.reference_values(), reference_name) != nullptr)
        judgement = aligner.judge_against(reference_name, at(alignment.values, tensor));
    } else if (alignment.counterparts.contains(tensor)) {
      layer.status = to_string(LayerStatus::ok);
      judgement = alignment.counterparts.at(tensor).judgement;
    } else {
      layer.status = to_string(LayerStatus::no_counterpart);
    }
    layer.max_abs_error = judgement ? judgement->statistics.max_abs_error : NAN;
    layer.relative_l2 = judgement ? judgement->statistics.relative_l2() : NAN;
    if (judgement) layer.noise_ratio = judgement->ratio;
  }
  return layers;
}

void add_layers(ComparisonRun& run, const Samples& samples, const Settings& settings) {
  Comparison& comparison = run.comparison;
  const CheckRun* failed = run.most_isolating_failure();
  const CheckRun* precise = run.find_check(CheckKind::full_precision);
  const CheckRun& check_run = failed != nullptr ? *failed : precise != nullptr ? *precise : run.check_runs.front();
  const bool two_graphs =
      !run.precisions.same_model && check_run.reference->side().can_cut() && check_run.test->side().graph;
  const Sample sample = failed != nullptr ? failed->accumulator.failed_samples().front().sample : samples.at(0);
  if (goes_by_traces(check_run)) return add_traced_layers(run, check_run, sample, settings);
  if (can_align_calls(check_run)) {
    comparison.layers = call_layers(check_run, sample.tensors, settings);
    comparison.notes.push_back(fmt::format(
        "The layers are the reference's calls, aligned by value with the unoptimised export on {}.", sample.name));
    return;
  }
  if (two_graphs && (check_run.accumulator.kind() == CheckKind::export_only || run.scope == Scope::export_only)) {
    comparison.layers = aligned_layers(check_run, sample.tensors, settings);
    comparison.notes.push_back(fmt::format(
        "The layers are the test model's, aligned by value with the reference model's on {}.", sample.name));
    return;
  }
  if (!check_run.test->side().can_cut()) {
    comparison.notes.push_back("The layers could not be compared: " + why_no_layers(check_run));
    return;
  }
  const ModelOnBackend reference = on_reference_runtime(check_run.reference->side(), check_run.test->side(), settings);
  const ModelOnBackend test = check_run.test->side();
  const MatchRule rule = check_run.accumulator.rule();
  if (!run.precisions.same_model)
    comparison.notes.push_back(
        fmt::format("The layers compare the test model on {} and on {}: they check the runtime, not the export.",
                    test.label, reference.label));
  if (&check_run == precise) comparison.notes.emplace_back("The layers are those of the run at full precision.");
  comparison.layers = LayerStream(reference, test, rule, settings).run(samples);
  const auto is_ok = [&](const Layer& layer) { return status_by_ratios(layer, rule) == LayerStatus::ok; };
  if (failed != nullptr && run.precisions.same_model && std::ranges::all_of(comparison.layers, is_ok)) {
    comparison.notes.emplace_back(
        "With every tensor exposed the mismatch is gone: exposing stops fusions. `twinrun locate` keeps them.");
  }
}

// Below fp32 the noise of the whole network hides what a layer does, so the check of the nodes has the last word.
void add_own_errors(const LayerReport& nodes, std::vector<Layer>& layers) {
  std::map<std::string, double> ratios;
  for (const JudgedLayer& each : nodes.layers) ratios[each.tensor] = std::max(ratios[each.tensor], each.ratio);
  for (Layer& layer : layers) {
    const auto is_here = [&](const LayerFault& fault) { return fault.layer.tensor == layer.tensor; };
    if (const auto fault = std::ranges::find_if(nodes.faults, is_here); fault != nodes.faults.end()) {
      layer.status = to_string(LayerStatus::made);
      layer.own_noise_ratio = fault->layer.ratio;
    } else if (!layer.own_noise_ratio && ratios.contains(layer.tensor)) {
      layer.own_noise_ratio = ratios.at(layer.tensor);
    }
  }
}

}  // namespace

void compare_layers(ComparisonRun& run, const Samples& samples, const Settings& settings) {
  if (run.check_runs.empty() || run.comparison.error) return;
  report_progress(settings.progress, "Comparing layers");
  try {
    add_layers(run, samples, settings);
    add_own_errors(run.nodes, run.comparison.layers);
  } catch (const Error& error) {
    run.comparison.notes.push_back(fmt::format("The layers could not be compared: {}", error.what()));
  }
}

}  // namespace twinrun
