#include "checks/pairs.h"

#include <algorithm>

#include "checks/classical.h"
#include "checks/conclude.h"
#include "checks/detections.h"
#include "checks/own_precision.h"
#include "checks/shipped.h"
#include "checks/weights.h"
#include "passes/token_pass.h"
#include "runtime/built_ins.h"

namespace twinrun {
namespace {

PairFacts common_facts(const Precisions& precisions, PassKind pass, const CompareOptions& options) {
  const MatchRule rule = precisions.rule(options.criteria, precisions.test_lowered);
  return {.pass = pass,
          .precision = rule.shown_precision(),
          .is_lowered = precisions.has_rerun || precisions.is_unasked(options.criteria, precisions.test_lowered),
          .is_waived = options.quick || rule.has_whole_tolerance()};
}

// `sides` has the reference, the test side as configured, and the source of the noise.
void add_own_runs(ComparisonRun& run, const CheckRun& sides, const std::shared_ptr<Runner>& rerun, PassKind pass,
                  const Criteria& criteria) {
  const Precisions& precisions = run.precisions;
  const auto add = [&](CheckKind kind, const std::shared_ptr<Runner>& test, MatchRule rule) {
    rule.judges_logits = pass == PassKind::tokens;
    run.check_runs.emplace_back(sides.reference, test, sides.perturber, CheckAccumulator(kind, rule),
                                precisions.perturbs_test, kind == CheckKind::full_precision);
  };
  add(CheckKind::as_configured, sides.test, precisions.rule(criteria, precisions.test_lowered));
  if (precisions.has_rerun) add(CheckKind::full_precision, rerun, precisions.rerun_rule(criteria));
}

// A precision that a runtime chose, or that the user allows, holds for every output.
std::optional<MatchRule> own_precision_rule(ComparisonRun& run, const Pass& pass, const Criteria& criteria) {
  const CheckRun& precise = run.most_precise_run();
  if (run.precisions.reference_lowered || precise.test->lowered_precision() || criteria.precision ||
      precise.rule().shown_precision() <= Precision::fp32 || precise.rule().has_whole_tolerance())
    return std::nullopt;
  return rule_for_fp32_outputs(precise.reference->side(), precise.test->side(), criteria,
                               pass.state_links(precise.test->side()));
}

}  // namespace

ComparisonRun begin_run(const PendingSide& reference, const PendingSide& test, Pass& pass,
                        const CompareOptions& options, bool covers_files) {
  ComparisonRun run{.comparison = {.reference = reference.report(),
                                   .test = test.report(),
                                   .notes = reference.notes,
                                   .error = reference.error ? reference.error : test.error},
                    .plan = plan({})};
  std::ranges::copy(test.notes, std::back_inserter(run.comparison.notes));
  if (test.side) run.test_capabilities = test.side->backend->capabilities();
  run.precisions.same_model = !reference.side || !test.side || same_model(*reference.side, *test.side);
  run.scope = scope_of(run.comparison, run.precisions.same_model, run.test_capabilities);
  if (run.comparison.error) return run;

  const Precisions& precisions = run.precisions = precisions_of(reference, test);
  const ModelOnBackend& original = reference.runner->side();
  const ModelOnBackend& side = test.runner->side();
  const auto perturber =
      precisions.perturbs_test ? std::make_shared<Perturber>(original, side, options.settings) : reference.perturber;
  add_own_runs(run, {reference.runner, test.runner, perturber, {CheckKind::as_configured, {}}}, test.rerun, pass.kind(),
               options.criteria);
  const auto add = [&](CheckKind kind, const std::shared_ptr<Runner>& runner, MatchRule rule) {
    rule.judges_logits = pass.kind() == PassKind::tokens;
    run.check_runs.emplace_back(reference.runner, runner, perturber, CheckAccumulator(kind, rule),
                                precisions.perturbs_test);
  };
  PairFacts facts = common_facts(precisions, pass.kind(), options);
  facts.has_export = test.on_reference || test.on_reference_error;
  if (test.on_reference)
    add(CheckKind::export_only, test.on_reference, precisions.rule(options.criteria, std::nullopt));
  if (const auto rule = own_precision_rule(run, pass, options.criteria)) {
    facts.has_fp32_outputs = true;
    add(CheckKind::own_precision, run.most_precise_run().test, *rule);
  }
  const TraceSource source = TraceSource::of(*reference.runner);
  for (CheckRun& each : run.check_runs) {
    if (pass.kind() == PassKind::samples && each.rule().shown_precision() > Precision::fp32 &&
        source.takes_substitutes())
      each.ties = std::make_shared<NearTies>(source, options.settings);
  }
  const bool is_seeded = pass.samples().seeded;
  facts.has_seeded_calls =
      is_seeded && (pass.kind() == PassKind::samples ||
                    (pass.kind() == PassKind::stream && !original.holds_state() && !side.holds_state()));
  facts.shows_weights = can_check_weights(original, side);
  facts.is_classical = is_classical(original) || is_classical(side);
  facts.has_raw_head = pass.kind() == PassKind::samples && has_raw_head(original, side, options.criteria);
  const auto states_one = [](const auto& entry) { return !entry.second.empty() && entry.second.front() == 1; };
  const auto& shapes = options.inputs.shapes;
  facts.tries_other_shapes =
      options.vary_shapes ||
      (pass.kind() == PassKind::samples && (is_seeded ? shapes.empty() : std::ranges::none_of(shapes, states_one)));
  if (auto* tokens = dynamic_cast<TokenPass*>(&pass)) {
    const TokenModel& model = tokens->model_of(test.runner);
    facts.reads_cache = model.has_cache() && tokens->steps() > 1 && !model.fixed_sizes().reads_one_token;
    facts.takes_padding = tokens->has_token_prompts() && !model.cannot_be_padded() &&
                          model.takes(model.config().has_encoder ? "encoder_attention_mask" : "attention_mask");
  }
  run.covers_files = covers_files && !options.quick && !precisions.same_model;
  if (run.covers_files) facts.shipped = shipped_checks(original, side);
  if (run.covers_files && (original.metadata || side.metadata)) facts.shipped.push_back(CheckKind::labels);
  run.plan = plan(facts);
  if (const auto& failure = test.on_reference_error)
    run.plan.settle(CheckKind::export_only, [&] { return broken_by(*failure); });
  return run;
}

ComparisonRun begin_run(const SavedPass& pass, const CompareOptions& options) {
  PairFacts facts = common_facts(pass.precisions(), PassKind::saved, options);
  facts.has_dumps = !pass.test().dump.empty();
  ComparisonRun run{.comparison = {.reference = pass.reference().report(), .test = pass.test().report()},
                    .plan = plan(facts),
                    .precisions = pass.precisions(),
                    .test_capabilities = capabilities_by_name(pass.test().report().backend)};
  if (pass.reference().recording && pass.test().recording)
    run.scope = scope_of(run.comparison, run.precisions.same_model, run.test_capabilities);
  add_own_runs(run, {.accumulator = {CheckKind::as_configured, {}}}, nullptr, PassKind::saved, options.criteria);
  return run;
}

CheckRun& proved_run(ComparisonRun& run) {
  CheckRun& precise = run.most_precise_run();
  return precise.rule().shown_precision() > Precision::fp32 ? precise : run.check_runs.front();
}

CheckRun& add_yardstick(ComparisonRun& run, std::shared_ptr<Perturber> perturber) {
  CheckRun& added = run.check_runs.emplace_back(proved_run(run).again_as(CheckKind::yardstick));
  added.perturber = std::move(perturber);
  added.perturbs_test = false;
  added.yardstick.emplace(run.precisions.conversion(added.rule()));
  return added;
}

}  // namespace twinrun
