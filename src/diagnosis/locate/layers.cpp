#include "diagnosis/locate/layers.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/nodes.h"
#include "core/progress.h"
#include "diagnosis/locate/call_search.h"
#include "diagnosis/locate/substitution.h"
#include "diagnosis/locate/traced.h"
#include "layers/layer_status.h"
#include "layers/onnx/calls.h"
#include "layers/onnx/layer_table.h"

namespace twinrun {
namespace {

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
    comparison.layers = call_layers(graph_pair_of(check_run), sample.tensors, settings);
    comparison.notes.push_back(fmt::format(
        "The layers are the reference's calls, aligned by value with the unoptimised export on {}.", sample.name));
    return;
  }
  if (two_graphs && (check_run.accumulator.kind() == CheckKind::export_only || run.scope == Scope::export_only)) {
    comparison.layers = aligned_layers(graph_pair_of(check_run), sample.tensors, settings);
    comparison.notes.push_back(fmt::format(
        "The layers are the test model's, aligned by value with the reference model's on {}.", sample.name));
    return;
  }
  if (!check_run.test->side().can_cut()) {
    comparison.notes.push_back("The layers could not be compared: " + why_no_layers(check_run));
    return;
  }
  const ModelOnBackend reference = on_reference_runtime(check_run.reference->side(), check_run.test->side(), settings);
  ModelOnBackend test = check_run.test->side();
  // Where no fault is looked for, it need not get a file and a copy of the weights of its own.
  if (const Capabilities capabilities = test.backend->capabilities();
      comparison.verdict == Verdict::match && capabilities.maps_weight_files && capabilities.leaves_weights_mapped &&
      reference.leaves_weights_mapped) {
    test.leaves_weights_mapped = true;
    test.derived_files = reference.derived_files;
  }
  if (!run.precisions.same_model)
    comparison.notes.push_back(
        fmt::format("The layers compare the test model on {} and on {}: they check the runtime, not the export.",
                    test.label, reference.label));
  if (&check_run == precise) comparison.notes.emplace_back("The layers are those of the run at full precision.");
  comparison.layers = layers_on_two_runtimes({reference, test, check_run.rule()}, samples, settings);
  const auto is_ok = [](const Layer& layer) { return layer.status == to_string(LayerStatus::ok); };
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
