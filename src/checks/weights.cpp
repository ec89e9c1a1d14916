#include "checks/weights.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/nodes.h"
#include "checks/readings.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"
#include "graph/control_flow.h"
#include "sequence/state.h"

namespace twinrun {
namespace {

// Quantizers change weights on purpose, and each trial costs runs. So once the model is proved, rescaled inputs are
// left be, and so are corrected biases if the layers have cleared them. At fp32 outputs that match have already cleared
// all that the samples reach.
WeightSymptom last_symptom_to_try(ComparisonRun& run) {
  const CheckRun& precise = run.most_precise_run();
  const bool has_failed = !precise.accumulator.failed_samples().empty();
  if (precise.rule().shown_precision() <= Precision::fp32) {
    // A runtime that builds the graph itself can have gone wrong in little but the weights and the settings.
    const bool is_unseen =
        (!TraceSource::of(*precise.test).can_trace() && !precise.test->side().graph) || precise.test->side().held;
    return has_failed && is_unseen ? WeightSymptom::column_factors : WeightSymptom::rows_of_table;
  }
  if (run.plan.has_ended_as<Passed>(CheckKind::nodes)) return WeightSymptom::other_values;
  return run.plan.has_ended_as<Passed>(CheckKind::yardstick) ? WeightSymptom::bias : WeightSymptom::column_factors;
}

WeightRounding rounding_of(const ComparisonRun& run, const MatchRule& rule) {
  const Precisions& precisions = run.precisions;
  WeightRounding rounding;
  // A file may hold rounded values in a wider type, and a quantized model may keep its other layers in fp16.
  for (const Precision each : {precisions.reference.floats, precisions.test.floats, rule.shown_precision()})
    rounding.floats = std::max(rounding.floats, is_integer(each) ? Precision::fp16 : each);
  if (rule.criteria.precision && is_integer(*rule.criteria.precision)) rounding.integers = rule.criteria.precision;
  return rounding;
}

std::vector<Tensors> trial_samples(const SinglePass& single) {
  std::vector<Tensors> samples;
  const size_t count = std::min(single.samples.size(), policy::most_weight_trial_samples);
  for (size_t i = 0; i < count; ++i)
    samples.push_back(
        single.samples.at((single.index + i * single.samples.size() / count) % single.samples.size()).tensors);
  return samples;
}

std::string coverage_text(const WeightReport& all) {
  if (all.paired == 0) return "No weights of the test side could be read and paired with the reference's.";
  std::vector<std::string> sentences = {
      fmt::format("Of {} whose weights are listed, {} have the reference's, within the rounding of {}.",
                  counted(all.layers, "layer"), all.paired - all.differing,
                  join({all.formats.begin(), all.formats.end()}, " and "))};
  if (all.layers > all.paired)
    sentences.push_back(fmt::format("{} could not be read or paired.", all.layers - all.paired));
  if (all.differing > 0)
    sentences.push_back(fmt::format(
        "{} differ, which no run proved to be a fault. Converters move factors and correct biases on purpose.",
        all.differing));
  return join(sentences, " ");
}

bool shares_a_node(const LayerFault& a, const LayerFault& b) {
  return std::ranges::find_first_of(a.culprit.nodes, b.culprit.nodes) != a.culprit.nodes.end();
}

}  // namespace

bool can_check_weights(const ModelOnBackend& reference, const ModelOnBackend& test) {
  const bool are_one = same_model(reference, test) && reference.backend->capabilities().loads_file &&
                       test.backend->capabilities().loads_file;
  return !are_one && shows_weights(reference) && shows_weights(test) && TraceSource{reference}.takes_substitutes();
}

WeightInspection& WeightsCheck::inspection_of(const SinglePass& single) {
  const auto& model = single.test->side().graph;
  const bool branches = model && std::ranges::any_of(model->nodes(), graph::has_body);
  // PyTorch runs an encoder and its decoder in one session, and tells them apart by their inputs.
  const std::string inputs = model ? "" : join(names_of(single.samples.at(single.index).tensors), " ");
  const std::pair key(single.test, branches ? single.samples.sources.at(single.index).name : inputs);
  if (const auto known = inspections_.find(key); known != inspections_.end()) return known->second;
  report_progress(settings_.progress, "Checking the weights");
  const WeightTask task{*single.reference,
                        *single.test,
                        trial_samples(single),
                        rounding_of(run_, run_.most_precise_run().rule()),
                        last_symptom_to_try(run_) == WeightSymptom::rows_of_table,
                        settings_};
  return inspections_.try_emplace(key, task).first->second;
}

Anchors WeightsCheck::anchors_of(const SinglePass& single) {
  return run_.plan.is_open(CheckKind::weights) ? inspection_of(single).anchors() : Anchors();
}

CheckOutcome WeightsCheck::outcome() {
  const CheckRun& precise = run_.most_precise_run();
  const WeightSymptom last_tried = last_symptom_to_try(run_);
  Check check{.precision = precise.rule().shown_precision()};
  WeightReport all;
  std::set<const WeightInspection*> seen;
  for (const SinglePass& single : pass_.single_passes(precise)) {
    WeightInspection& inspection = inspection_of(single);
    if (!seen.insert(&inspection).second) continue;
    std::vector<Pair> outputs = precise.accumulator.pairing().pairs;
    if (pass_.kind() != PassKind::samples && last_tried != WeightSymptom::rows_of_table &&
        inspection.has_differences()) {
      outputs = outputs_of_one_call(single);
      std::erase_if(outputs, [](const Pair& pair) { return is_cache_output(pair.reference); });
    }
    run_.weights = inspection.report(outputs, last_tried);
    add_readings(check, run_.weights);
    if (!run_.weights.faults.empty()) return failure_of(run_.weights.faults, check);
    if (!run_.weights.missing.empty() && run_.weights.differing == 0 &&
        (run_.plan.has_failed() || !precise.accumulator.failed_samples().empty()))
      run_.add_note(fmt::format("All of the test side's weights are the reference's, and it has none for {}.",
                                quoted_list(run_.weights.missing)));
    all.layers += run_.weights.layers;
    all.paired += run_.weights.paired;
    all.differing += run_.weights.differing;
    all.formats.merge(run_.weights.formats);
  }
  check.reason = coverage_text(all);
  return Passed{check, all.paired > 0 && last_tried != WeightSymptom::rows_of_table};
}

std::vector<const LayerFault*> layer_faults(const ComparisonRun& run) {
  std::vector<const LayerFault*> faults;
  std::vector<const LayerFault*> others;
  const bool names_mistake = std::ranges::any_of(run.weights.faults, &LayerFault::names_mistake);
  for (const LayerFault& fault : run.nodes.faults) {
    const bool has_wrong_weights =
        std::ranges::any_of(run.weights.faults, [&](const LayerFault& each) { return shares_a_node(each, fault); });
    // A bias that is gone is a wrong weight to one check, and a missing or shifted layer to the other.
    const bool is_seen_twice = std::ranges::any_of(run.weights.faults, [&](const LayerFault& each) {
      return (each.is_omission && fault.is_omission) ||
             std::abs(each.effect - fault.effect) < policy::least_fault_share * each.effect;
    });
    // Around layers that are swapped or in another order, the tensors are paired amiss.
    if (names_mistake && (!fault.is_narrow || !fault.has_symptom || fault.spans_weights)) continue;
    // A second fault would still be in what the wrong weights leave of the error. If it is not, it only followed them.
    if (has_wrong_weights || is_seen_twice) {
      // The results say more than the weights do, unless they only point at some node near them.
      if (has_wrong_weights && fault.is_narrow && !fault.spans_weights && (fault.has_weights || fault.has_symptom) &&
          !names_mistake)
        faults.push_back(&fault);
    } else if (fault.kind == LayerFaultKind::overflow || fault.effect <= 2 * run.weights.error_left ||
               std::isinf(run.weights.error_left)) {
      others.push_back(&fault);
    }
  }
  if (run.weights.faults.empty()) return others;
  for (const LayerFault& fault : run.weights.faults) {
    if (std::ranges::none_of(faults, [&](const LayerFault* each) { return shares_a_node(*each, fault); }))
      faults.push_back(&fault);
  }
  faults.insert(faults.end(), others.begin(), others.end());
  return faults;
}

}  // namespace twinrun
