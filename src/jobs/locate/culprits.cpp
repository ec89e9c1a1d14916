#include "jobs/locate/culprits.h"

#include <algorithm>

#include <fmt/format.h>

#include "jobs/locate/calls.h"
#include "jobs/locate/neighbours.h"
#include "jobs/locate/one_model.h"
#include "jobs/locate/opinion.h"
#include "jobs/locate/two_models.h"
#include "jobs/provenance.h"

namespace twinrun {
namespace {

// Opinions on further culprits of the same search would mostly repeat these.
constexpr size_t most_opinions = 8;

// With such a cause every cut would fail, or fail at random.
std::optional<std::string> whole_model_cause(const Comparison& comparison, const Entry& entry) {
  for (const Cause& cause : comparison.causes) {
    const bool on_grid = cause.kind == "reduced_precision" && !entry.precisions.has_rerun;
    if (cause.kind.starts_with("input_") || cause.kind == "nondeterministic" || cause.kind == "stale_state" ||
        cause.kind == "train_mode" || on_grid)
      return cause.kind;
  }
  return std::nullopt;
}

Findings inconclusive(const std::string& why) { return {{"inconclusive", "Inconclusive: " + why}}; }

Findings search_runtime(const Entry& entry, const Trial& trial, const Settings& settings) {
  const Side& test = trial.test->side();
  if (!test.can_cut()) {
    return inconclusive(test.graph ? "the command has no {model}, so it cannot be given parts of the model."
                                   : "only an ONNX model can be cut into parts, and the test side's is not one.");
  }
  OneModel task{.reference = on_reference_runtime(trial.reference->side(), test, settings),
                .test = test,
                .perturber = trial.perturber,
                .rule = trial.tally.rule()};
  task.known_to_fail = entry.precisions.same_model && trial.reference->side().can_cut();
  if (task.known_to_fail) task.measured = trial.tally.evidence();
  if (!task.known_to_fail) task.perturber = std::make_shared<Perturber>(task.reference, task.reference, settings);
  for (const Evidence& each : trial.tally.evidence()) task.samples.push_back(each.sample.tensors);
  const Side evaluator = evaluator_side(settings);
  const std::future<void> started = start_evaluator(evaluator, test.onnx());
  Findings findings = locate_in_runtime(task, settings);
  started.wait();
  for (size_t i = 0; i < std::min(findings.found.size(), most_opinions); ++i) {
    report_progress(settings.progress, "Asking for a third opinion");
    ask_third_opinion(findings.found[i], task.reference, evaluator);
  }
  if (findings.found.empty() && task.known_to_fail &&
      trial.tally.rule().tolerance_for(trial.tally.evidence().front().failed.front())) {
    findings.location.reason =
        "Inconclusive: no part of the model differs by more than rounding explains. The given tolerance may be too "
        "tight.";
  }
  return findings;
}

Findings search(Entry& entry, const Settings& settings) {
  const Trial* sharpest = entry.sharpest_failure();
  const auto loses_boxes = [](const Check& check) { return check.boxes && check.boxes->verdict == Verdict::mismatch; };
  if (sharpest == nullptr && std::ranges::any_of(entry.comparison.checks, loses_boxes))
    return inconclusive("only the boxes differ, and nodes are judged element by element. Run locate without --boxes.");
  if (sharpest == nullptr) return inconclusive("no sample differs by more than rounding explains, so no node does.");
  const bool two_graphs =
      !entry.precisions.same_model && sharpest->reference->side().can_cut() && sharpest->test->side().graph;
  // Without a separate check of the export, both models already ran on one back end.
  const bool export_fails = two_graphs && (sharpest->tally.name() == "export" || entry.comparison.scope == "export");
  Findings findings = export_fails ? locate_in_export(*sharpest, settings) : Findings{{"none"}};

  bool calls_differ = false;
  if (can_align_calls(*sharpest)) {
    findings = locate_in_calls(*sharpest, settings);
    calls_differ = !findings.found.empty();
  }

  const Trial* runtime = nullptr;
  for (const char* name : {"other_shapes", "as_configured", "full_precision"}) {
    if (const Trial* trial = entry.trial(name); trial != nullptr && !trial->tally.evidence().empty()) runtime = trial;
  }
  if (runtime == nullptr || (export_fails && runtime == sharpest)) return findings;
  if (const auto cause = whole_model_cause(entry.comparison, entry)) {
    return export_fails || calls_differ
               ? findings
               : Findings{{"none", fmt::format("No node is blamed: the cause, {}, belongs to the whole run.", *cause)}};
  }
  Findings more = search_runtime(entry, *runtime, settings);
  if (export_fails || calls_differ) {
    findings.location.probes += more.location.probes;
    std::ranges::move(more.found, std::back_inserter(findings.found));
    std::ranges::stable_sort(findings.found, std::greater(),
                             [](const Finding& each) { return each.culprit.output_noise_ratio; });
    return findings;
  }
  if (more.location.answer != "none") return more;
  if (findings.location.answer == "inconclusive") return findings;
  return inconclusive(can_align_calls(*sharpest)
                          ? "the export and the runtime agree with the model while its calls are recorded, so "
                            "recording changes what it computes."
                          : "the test side runs its own model as an unoptimised runtime does, so the difference came "
                            "with the export. Only an ONNX or a PyTorch reference can be aligned with it.");
}

}  // namespace

void find_culprits(Entry& entry, ReproWriter* repro, const Settings& settings) {
  Comparison& comparison = entry.comparison;
  if (comparison.verdict != Verdict::mismatch) {
    if (comparison.verdict == Verdict::match) comparison.location = {"none"};
    return;
  }
  Findings findings;
  try {
    findings = search(entry, settings);
  } catch (const Error& error) {
    findings = inconclusive(fmt::format("the model could not be taken apart: {}", error.what()));
  }
  comparison.location = findings.location;
  for (Finding& finding : findings.found) {
    if (const auto why = repro != nullptr ? repro->add(finding, comparison, this_machine()) : std::nullopt) {
      comparison.notes.push_back(
          fmt::format("No reproducer was written for {}: {}", finding.culprit.descriptions.front(), *why));
    }
    if (const auto& model = entry.trials.front().test->side().graph)
      finding.culprit.neighbours = among_neighbours(*model, finding.culprit.nodes);
    comparison.culprits.push_back(finding.culprit);
  }
}

}  // namespace twinrun
