#include "comparison/comparison_run.h"

#include <algorithm>
#include <future>

#include "comparison/adaptation.h"
#include "comparison/classical_checks.h"
#include "comparison/mapped_reference.h"
#include "comparison/other_inputs.h"
#include "comparison/own_precision.h"
#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "execution/memory_budget.h"
#include "graph/facts.h"

namespace twinrun {
namespace {

void load_on_reference(PendingSide& test, const ModelOnBackend& reference) {
  if (!test.side || !test.side->graph || !reference.can_cut() || same_model(reference, *test.side)) return;
  const BackendSpec& spec = test.side->spec;
  if (spec.name == reference.spec.name && spec.options == reference.spec.options &&
      spec.command == reference.spec.command)
    return;
  try {
    test.on_reference = std::make_shared<Runner>(reference.with_model_of(*test.side));
    if (auto precise = at_full_precision(*test.on_reference)) test.on_reference = precise;
  } catch (const Error& error) {
    test.notes.push_back(
        fmt::format("The export could not be checked apart from the runtime, as {} refuses the test model: {}",
                    reference.label, error.what()));
  }
}

void note_input_changes(ComparisonRun& run, const Runner& reference, const Runner& test) {
  const auto ours = reference.signature();
  const auto theirs = test.signature();
  if (const auto& settings = test.info().settings; settings.contains("adapted"))
    run.comparison.notes.push_back(fmt::format("On the test side, {}.", settings.at("adapted")));
  if (!ours || !theirs || ours->ports.size() < 2) return;
  if (!std::ranges::is_permutation(names_of(ours->ports), names_of(theirs->ports))) {
    run.comparison.notes.push_back(fmt::format(
        "The inputs are {} on the reference and {} on the test side; those with other names go by position.",
        quoted_list(names_of(ours->ports)), quoted_list(names_of(theirs->ports))));
  }
}

void plan_checks(ComparisonRun& run, const PendingSide& reference, const PendingSide& test,
                 std::shared_ptr<Perturber> perturber, const CompareOptions& options) {
  const ModelOnBackend& side = test.runner->side();
  Precisions& precisions = run.precisions = precisions_of(reference, test);
  if (needs_noise_of_test_model(precisions, side))
    perturber = std::make_shared<Perturber>(reference.runner->side(), side, options.settings);
  const auto add = [&](CheckKind kind, const std::shared_ptr<Runner>& runner, const MatchRule& rule) {
    if (runner) run.check_runs.push_back({reference.runner, runner, perturber, CheckAccumulator(kind, rule)});
  };
  add(CheckKind::as_configured, test.runner, precisions.rule(options.criteria, precisions.test_lowered));
  add(CheckKind::full_precision, test.rerun, precisions.rerun_rule(options.criteria));
  add(CheckKind::export_only, test.on_reference, precisions.rule(options.criteria, std::nullopt));
  note_input_changes(run, *reference.runner, *test.runner);
  run.coverage.emplace(side, side.graph
                                 ? std::optional(on_reference_runtime(reference.runner->side(), side, options.settings))
                                 : std::nullopt);

  // A precision that a runtime chose, or that the user allows, holds for every output.
  const CheckRun& precise = run.most_precise_run();
  const bool is_lowered =
      precisions.reference_lowered || precise.test->lowered_precision() || options.criteria.precision;
  if (is_lowered || precise.accumulator.rule().shown_precision() <= Precision::fp32 ||
      precise.accumulator.rule().tolerance_for(""))
    return;
  if (const auto rule = rule_for_fp32_outputs(reference.runner->side(), side, options.criteria))
    add(CheckKind::own_precision, precise.test, *rule);
}

// The checks that look for what the samples and the outputs alone cannot show.
void check_blind_spots(ComparisonRun& run, const Samples& samples, const CompareOptions& options) {
  if (run.check_runs.empty()) return;
  const CheckRun& precise = run.most_precise_run();
  if (!options.quick) run.nodes = check_nodes(precise, run.precisions, samples, options.settings);
  std::optional<Verdict> of_nodes = run.nodes.check ? std::optional(run.nodes.check->verdict) : std::nullopt;
  // Sound nodes do not prove that rounding ruined an output, since the runtime may have added to its error.
  if (of_nodes == Verdict::match && precise.accumulator.is_ruined() && !run.precisions.same_model &&
      std::ranges::count(run.nodes.causes, CauseKind::lossy, &ProvedCause::kind) == 0)
    of_nodes = Verdict::inconclusive;
  for (CheckRun& each : run.check_runs) each.accumulator.set_nodes_verdict(of_nodes);
  if (!samples.seeded || precise.error || run.most_isolating_failure() != nullptr) return;
  const auto watch = [&](const Sample& sample) { run.coverage->add(sample.tensors); };
  if (auto other = check_other_inputs(precise, samples.at(0), options.inputs.fills, watch))
    run.check_runs.push_back(std::move(*other));
}

// Other inputs may help where a runtime has refused a run. Why a program failed or a runtime crashed is not known.
bool may_be_the_inputs(const CheckRun& check_run, const Failure& failure) {
  const ModelOnBackend& reference = check_run.reference->side();
  const ModelOnBackend& side = failure.backend == reference.label ? reference : check_run.test->side();
  return failure.how.empty() && side.backend->capabilities().keeps_process;
}

void finish(ComparisonRun& run, const Samples& samples, const Criteria& criteria) {
  Comparison& comparison = run.comparison;
  for (const CheckRun& check_run : run.check_runs) {
    if (check_run.error && check_run.accumulator.kind() == CheckKind::export_only && !comparison.error) {
      comparison.notes.push_back("The export could not be checked apart from the runtime: " + check_run.error->message);
    } else if (check_run.error && !comparison.error) {
      comparison.error = check_run.error;
      if (samples.seeded && may_be_the_inputs(check_run, *check_run.error))
        comparison.error->message += "\nSeeded inputs may not suit this model: try --inputs, --shape or --fill.";
    }
    // Variants of a seeded sample may well give outputs that show nothing, so only a failure on one is reported.
    if (check_run.accumulator.kind() != CheckKind::other_inputs || !check_run.accumulator.failed_samples().empty())
      add_check(comparison, check_run.accumulator);
  }
  if (const auto check =
          run.check_runs.empty() ? std::nullopt : check_classical(run.check_runs.front(), samples.seeded))
    comparison.checks.push_back(*check);
  if (run.nodes.check) comparison.checks.push_back(*run.nodes.check);
  std::ranges::copy(run.nodes.notes, std::back_inserter(comparison.notes));
  if (const auto memory = run.check_runs.empty() ? nullptr : run.check_runs.front().test->side().memory;
      memory && memory->is_short())
    comparison.notes.emplace_back(
        "The sides do not fit in memory together, so they took turns. Each turn began with a new load, so a fault that "
        "needs a long run of calls could be missed.");
  if (run.coverage) comparison.unreached = run.coverage->unreached();
  const auto uses_stated_bound = [](const CheckRun& each) { return each.accumulator.uses_stated_bound(); };
  if (std::ranges::any_of(run.check_runs, uses_stated_bound) && !run.check_runs.front().perturber->obstacle().empty()) {
    comparison.notes.push_back(stated_bound_note(run.check_runs.front().perturber->obstacle()));
  }
  run.scope = scope_of(comparison, run.precisions.same_model, run.test_capabilities);
  conclude(comparison, run.scope, run.precisions, run.test_capabilities, criteria, samples.size());
  if (comparison.verdict == Verdict::match) comparison.resolution = run.most_precise_run().accumulator.resolution();
}

// Loads all sides at the same time, since a load keeps only one core busy.
std::shared_ptr<Perturber> load_all(Sides& sides, const CompareOptions& options) {
  const std::optional<ModelOnBackend>& reference = sides.front().side;
  if (!reference) return nullptr;
  const auto perturber = std::make_shared<Perturber>(*reference, *reference, options.settings);
  std::vector<std::future<void>> tasks;
  for (PendingSide& pending : sides) {
    tasks.push_back(std::async(std::launch::async, [&pending] { pending.load(); }));
    if (&pending != &sides.front())
      tasks.push_back(
          std::async(std::launch::async, [&pending, &side = *reference] { load_on_reference(pending, side); }));
  }
  if (!MatchRule{.criteria = options.criteria}.tolerance_for("")) {
    const Precision own = reference->graph ? graph::float_precision(*reference->graph) : Precision::fp32;
    perturber->open(std::max(own, options.criteria.precision.value_or(own)));
  }
  for (auto& task : tasks) task.get();
  return perturber;
}

}  // namespace

CheckRun* ComparisonRun::find_check(CheckKind kind) {
  const auto found =
      std::ranges::find_if(check_runs, [&](const CheckRun& each) { return each.accumulator.kind() == kind; });
  return found == check_runs.end() ? nullptr : &*found;
}

CheckRun& ComparisonRun::most_precise_run() {
  CheckRun* rerun = find_check(CheckKind::full_precision);
  return rerun != nullptr ? *rerun : check_runs.front();
}

CheckRun* ComparisonRun::most_isolating_failure() {
  for (const CheckKind kind : {CheckKind::export_only, CheckKind::full_precision, CheckKind::as_configured,
                               CheckKind::own_precision, CheckKind::other_inputs, CheckKind::other_shapes}) {
    if (CheckRun* found = find_check(kind); found != nullptr && !found->accumulator.failed_samples().empty())
      return found;
  }
  return nullptr;
}

void ComparisonRun::add_cause(const ProvedCause& cause) {
  comparison.causes.push_back(to_result(cause));
  cause_kinds.push_back(cause.kind);
  causes.push_back(cause);
}

ComparisonRun begin_run(const PendingSide& reference, const PendingSide& test) {
  ComparisonRun run{.comparison = {.reference = reference.report(),
                                   .test = test.report(),
                                   .notes = reference.notes,
                                   .error = reference.error ? reference.error : test.error}};
  std::ranges::copy(test.notes, std::back_inserter(run.comparison.notes));
  if (test.side) run.test_capabilities = test.side->backend->capabilities();
  run.precisions.same_model = !reference.side || !test.side || same_model(*reference.side, *test.side);
  return run;
}

namespace {

ComparisonSet load_and_compare(Sides sides, const CompareOptions& options, const std::optional<Samples>& samples) {
  const Settings& settings = options.settings;
  ComparisonSet set;
  // ONNX files declare their inputs, so a mistake in the inputs can be reported without waiting for any runtime to
  // load.
  const bool all_onnx =
      std::ranges::all_of(sides, [](const PendingSide& each) { return each.side && each.side->graph; });
  if (samples || all_onnx)
    set.samples = samples ? *samples : open_inputs(options.inputs, signatures_of(sides), settings.seed);

  auto hashes = std::async(std::launch::async, hash_files, samples ? std::vector<fs::path>() : files_of(sides));
  report_progress(settings.progress, "Loading");
  const std::shared_ptr<Perturber> perturber = load_all(sides, options);
  PendingSide& reference = sides.front();
  reference.prefer_full_precision();
  const bool can_run = reference.runner && !reference.error &&
                       std::any_of(sides.begin() + 1, sides.end(), [](const PendingSide& each) { return !each.error; });
  if (!samples && !all_onnx && can_run) set.samples = open_and_adapt(sides, options);

  std::vector<CheckRun*> check_runs;
  for (size_t i = 1; i < sides.size(); ++i) {
    const PendingSide& test = sides[i];
    ComparisonRun& run = set.runs.emplace_back(begin_run(reference, test));
    if (!run.comparison.error) plan_checks(run, reference, test, perturber, options);
    for (CheckRun& check_run : run.check_runs) check_runs.push_back(&check_run);
  }
  run_checks(check_runs, set.samples, settings.progress, [&](const Sample& sample) {
    for (ComparisonRun& run : set.runs) {
      if (run.coverage) run.coverage->add(sample.tensors);
    }
  });
  for (ComparisonRun& run : set.runs) {
    check_blind_spots(run, set.samples, options);
    finish(run, set.samples, options.criteria);
  }
  set.files = hashes.get();
  return set;
}

}  // namespace

ComparisonSet run_comparisons(Sides sides, const CompareOptions& options, const std::optional<Samples>& samples) {
  if (ComparisonSet set = load_and_compare(sides, options, samples); std::ranges::none_of(set.runs, fails_by_mapping))
    return set;
  if (auto& reference = sides.front().side) reference->leaves_weights_mapped = false;
  return load_and_compare(std::move(sides), options, samples);
}

}  // namespace twinrun
