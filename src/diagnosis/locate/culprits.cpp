#include "diagnosis/locate/culprits.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/nodes.h"
#include "checks/weights.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "diagnosis/locate/call_search.h"
#include "diagnosis/locate/export_search.h"
#include "diagnosis/locate/neighbours.h"
#include "diagnosis/locate/runtime_search.h"
#include "diagnosis/locate/third_opinion.h"
#include "diagnosis/locate/traced.h"
#include "diagnosis/locate/winograd.h"
#include "layers/layer_status.h"
#include "verdict/causes.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// The name of a proved cause that would make every cut of the model fail, or fail at random, if there is one.
std::optional<std::string_view> whole_model_cause(const ComparisonRun& run) {
  for (const CauseKind kind : run.cause_kinds) {
    // A runtime that computes at reduced precision is off in every node, unless it could be rerun at full precision.
    const bool is_imprecise_throughout = kind == CauseKind::reduced_precision && !run.precisions.has_rerun;
    if (row_of(kind).reach == CauseReach::whole_run || is_imprecise_throughout) return row_of(kind).name;
  }
  return std::nullopt;
}

Findings inconclusive(const std::string& why) { return {LocationAnswer::inconclusive, "Inconclusive: " + why}; }

// Searches for the nodes that the test side's runtime gets wrong, and asks for a third opinion on them.
Findings search_runtime(const ComparisonRun& run, const CheckRun& check_run, const Settings& settings) {
  const ModelOnBackend& test = check_run.test->side();
  if (!test.can_cut()) return inconclusive(why_no_layers(check_run));
  RuntimeSearchTask task{.reference = on_reference_runtime(check_run.reference->side(), test, settings),
                         .test = test,
                         .perturber = check_run.perturber,
                         .rule = check_run.accumulator.rule()};
  task.known_to_fail = run.precisions.same_model && check_run.reference->side().can_cut();
  if (task.known_to_fail) task.measured = check_run.accumulator.failed_samples();
  if (!task.known_to_fail) task.perturber = std::make_shared<Perturber>(task.reference, task.reference, settings);
  for (const FailedSample& each : check_run.accumulator.failed_samples()) task.samples.push_back(each.sample.tensors);
  ThirdOpinion opinion(task.reference, test, settings);
  report_progress(settings.progress, "Recording the reference's tensors");
  Findings findings = locate_in_runtime(task, settings);
  for (Finding& finding : findings.found) {
    report_progress(settings.progress, "Asking for a third opinion");
    opinion.ask(finding);
    if (is_winograd_error(finding, task.reference)) describe_as_winograd(finding);
  }
  if (findings.found.empty() && task.known_to_fail &&
      check_run.accumulator.rule().tolerance_for(check_run.accumulator.failed_samples().front().failed.front())) {
    findings.reason =
        "Inconclusive: no part of the model differs by more than rounding explains. The given tolerance may be too "
        "tight.";
  }
  return findings;
}

// Searches for what the test model computes otherwise than the reference model, and asks whether a kernel does it.
Findings search_export(const CheckRun& check_run, const Settings& settings) {
  const ModelOnBackend runtime = on_reference_runtime(check_run.reference->side(), check_run.test->side(), settings);
  ThirdOpinion opinion(runtime, runtime, settings);
  report_progress(settings.progress, "Aligning the two models");
  Findings findings = (can_align_calls(check_run) ? locate_in_calls : locate_in_export)(check_run, settings);
  for (Finding& finding : findings.found) opinion.ask(finding);
  return findings;
}

// Why nothing was found, when the test side runs its model as an unoptimised runtime does.
std::string why_not_in_runtime(const CheckRun& check_run) {
  if (check_run.rule().tolerance_for(check_run.accumulator.failed_samples().front().failed.front()))
    return "no part of the model differs by more than rounding explains. The given tolerance may be too tight.";
  if (can_align_calls(check_run))
    return "the export and the runtime agree with the model while its calls are recorded, so recording changes what it "
           "computes.";
  const ModelOnBackend& reference = check_run.reference->side();
  return fmt::format(
      "the test side runs its model as an unoptimised runtime does, so the difference lies {}. Only an ONNX or a "
      "PyTorch reference can be aligned with it.",
      same_model(reference, check_run.test->side()) ? "in the reference, or in the export of the model that it runs"
                                                    : "in the export");
}

// Whether the test side gives what its model gives on the reference back end, on every sample that it fails. The export
// is then all that is wrong. The noise is the reference model's, so it is scaled down for an output that has shrunk.
bool only_inherits_error(const CheckRun& runtime, const CheckRun& exported) {
  const MatchRule& rule = runtime.accumulator.rule();
  if (rule.is_quantized() || rule.precision != Precision::fp32) return false;
  const std::vector<FailedSample>& plain = exported.accumulator.failed_samples();
  return std::ranges::all_of(runtime.accumulator.failed_samples(), [&](const FailedSample& each) {
    const auto same = std::ranges::find(plain, each.index, &FailedSample::index);
    if (same == plain.end()) return false;
    return std::ranges::all_of(each.test, [&](const NamedTensor& got) {
      const Tensor* expected = find(same->test, got.name);
      const Tensor& original = at(each.reference, got.name);
      if (expected == nullptr || expected->shape() != original.shape() || !each.noise.contains(got.name)) return false;
      const double size = std::sqrt(statistics(*expected, *expected).reference_squares /
                                    statistics(original, original).reference_squares);
      Noise noise(rule.precision, each.noise);
      return worst_ratio({{got.name, *expected}}, {got}, noise, rule.for_inner_tensors()) <=
             policy::near_limit_share * rule.limit() * std::min(size, 1.0);
    });
  });
}

// Searches the export first, if the two sides have different models, and then the runtime.
Findings search(ComparisonRun& run, const Settings& settings) {
  const CheckRun* isolating = run.most_isolating_failure();
  const auto loses_boxes = [](const Check& check) { return check.boxes && check.boxes->verdict == Verdict::mismatch; };
  if (isolating == nullptr && std::ranges::any_of(run.comparison.checks, loses_boxes))
    return inconclusive(
        "only the boxes differ, and nodes are judged element by element. Run locate without --boxes, or on an export "
        "without NMS.");
  if (std::ranges::count(run.cause_kinds, CauseKind::lossy) > 0)
    return {LocationAnswer::none, "No node is blamed: the error is that of rounding and clipping."};
  // The export then lacks every dropout, or has a constant for the state, and no node of it is wrong.
  for (const CauseKind kind : {CauseKind::train_mode, CauseKind::hidden_state}) {
    if (std::ranges::count(run.cause_kinds, kind) > 0)
      return {LocationAnswer::none,
              fmt::format("No node is blamed: the cause, {}, belongs to the whole run.", row_of(kind).name)};
  }
  if (isolating == nullptr) return inconclusive("no sample differs by more than rounding explains, so no node does.");
  if (goes_by_traces(*isolating) && !whole_model_cause(run)) return locate_by_traces(run, *isolating, settings);
  const bool two_graphs =
      !run.precisions.same_model && isolating->reference->side().can_cut() && isolating->test->side().graph;
  // Without a separate check of the export, both models already ran on one back end.
  const CheckKind kind = isolating->accumulator.kind();
  const bool export_fails =
      two_graphs && (kind == CheckKind::export_only ||
                     (run.scope == Scope::export_only && run.find_check(CheckKind::export_only) == nullptr));
  // Other sizes and inputs are tried on the test side only, so either the export or the runtime may fail on them.
  const bool export_may_fail = can_align_calls(*isolating) ||
                               (two_graphs && (kind == CheckKind::other_shapes || kind == CheckKind::other_inputs ||
                                               run.scope == Scope::export_only));
  Findings findings = export_fails || export_may_fail ? search_export(*isolating, settings) : Findings{};
  const bool is_in_export = export_fails || !findings.found.empty();

  const CheckRun* runtime = nullptr;
  for (const CheckKind each : {CheckKind::other_shapes, CheckKind::other_inputs, CheckKind::own_precision,
                               CheckKind::as_configured, CheckKind::full_precision}) {
    if (const CheckRun* check_run = run.find_check(each);
        check_run != nullptr && !check_run->accumulator.failed_samples().empty())
      runtime = check_run;
  }
  if (runtime == nullptr || (export_fails && runtime == isolating)) return findings;
  if (export_fails && runtime->accumulator.kind() == CheckKind::as_configured &&
      only_inherits_error(*runtime, *isolating))
    return findings;
  if (const auto cause = whole_model_cause(run)) {
    return is_in_export ? findings
                        : Findings{LocationAnswer::none,
                                   fmt::format("No node is blamed: the cause, {}, belongs to the whole run.", *cause)};
  }
  Findings more = search_runtime(run, *runtime, settings);
  if (is_in_export) {
    findings.probes += more.probes;
    if (!more.found.empty()) {
      findings.answer = LocationAnswer::found;
      findings.reason = findings.found.empty() ? more.reason
                                               : join({findings.reason, more.reason},
                                                      findings.reason.empty() || more.reason.empty() ? "" : " ");
    }
    std::ranges::move(more.found, std::back_inserter(findings.found));
    sort_worst_first(findings.found);
    return findings;
  }
  if (more.answer != LocationAnswer::none) return more;
  if (findings.answer == LocationAnswer::inconclusive) return findings;
  return inconclusive(why_not_in_runtime(*isolating));
}

// Layers that start with the same nodes, as those of the query, the key and the value do, all fail if one of those is
// wrong. Faults in each layer's own weights would look the same, so the check of the weights must have passed.
Finding narrowed(Finding finding, const ComparisonRun& run) {
  auto& culprit = finding.culprit;
  const std::vector<std::string> common = finding.common_nodes.value_or(culprit.nodes);
  if (common.empty() || common.size() == culprit.nodes.size() || culprit.descriptions.size() != culprit.nodes.size() ||
      run.nodes.faults.empty() || !run.plan.has_ended_as<Passed>(CheckKind::weights) ||
      !std::equal(common.begin(), common.end(), culprit.nodes.begin()))
    return finding;
  const std::vector<std::string> readers(culprit.nodes.begin() + std::ssize(common), culprit.nodes.end());
  culprit.nodes.resize(common.size());
  culprit.descriptions.resize(common.size());
  culprit.source.reset();
  culprit.detail = fmt::format(
      "Several layers start with this, and each is off by more than its own rounding, though its weights are right. "
      "Their other nodes are {}.",
      quoted_list(readers));
  finding.places = 1;
  return finding;
}

}  // namespace

std::vector<Finding> find_culprits(ComparisonRun& run, ReproWriter* repro, const Settings& settings) {
  Comparison& comparison = run.comparison;
  if (comparison.verdict != Verdict::mismatch) {
    if (comparison.verdict == Verdict::match) comparison.location = to_result(Findings{LocationAnswer::none});
    return {};
  }
  if (!run.has_wrong_network()) {
    comparison.location =
        to_result(Findings{LocationAnswer::none, "No node is blamed: what differs lies beside the weights."});
    return {};
  }
  Findings findings;
  try {
    findings = layer_faults(run).empty() || whole_model_cause(run) ? search(run, settings) : findings_of(run, settings);
  } catch (const Error& error) {
    findings = inconclusive(fmt::format("the model could not be taken apart: {}", error.what()));
  }
  comparison.location = to_result(findings);
  for (Finding& finding : findings.found) {
    if (const auto why = repro != nullptr ? repro->add(finding, comparison, this_machine()) : std::nullopt) {
      comparison.notes.push_back(
          fmt::format("No reproducer was written for {}: {}", finding.culprit.descriptions.front(), *why));
    }
    if (const auto& model = finding.side.graph)
      finding.culprit.neighbours = among_neighbours(*model, finding.culprit.nodes);
    comparison.culprits.push_back(to_result(narrowed(finding, run)));
    // Between two models, the table of layers cannot tell a second fault from the error of the first.
    for (Layer& layer : comparison.layers) {
      if (finding.kind == CulpritKind::model_difference && layer.status == to_string(LayerStatus::inherited) &&
          layer.node == finding.culprit.nodes.back())
        layer.status = to_string(LayerStatus::made);
    }
  }
  return std::move(findings.found);
}

}  // namespace twinrun
