#include "checks/unstated_precision.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/outputs.h"

namespace twinrun {

void add_precision_trials(ComparisonRun& run) {
  for (const Precision precision : {Precision::fp16, Precision::bf16, Precision::int8, Precision::int4}) {
    MatchRule rule = run.precisions.rule({.precision = precision}, std::nullopt);
    rule.judges_logits = true;
    const CheckRun& base = run.check_runs.front();
    run.check_runs.emplace_back(base.reference, base.test, base.perturber, CheckAccumulator(CheckKind::yardstick, rule))
        .yardstick.emplace(run.precisions.conversion(rule));
  }
}

CheckOutcome name_fitting_precision(ComparisonRun& run) {
  CheckRun& at_fp32 = run.check_runs.front();
  if (at_fp32.error || at_fp32.accumulator.is_empty()) return judge_outputs(run, at_fp32);
  const auto fitting = std::ranges::find_if(run.check_runs, [](const CheckRun& each) {
    return each.yardstick ? std::holds_alternative<Passed>(judge_yardstick(each))
                          : each.accumulator.failed_samples().empty();
  });
  // No step was judged, so none is the first wrong one.
  at_fp32.steps = {};
  const bool fits = fitting != run.check_runs.end();
  const Precision precision = fits ? fitting->rule().shown_precision() : Precision::int4;
  const std::string reason =
      "The server's precision was not stated. " +
      (fits ? fmt::format("Its error fits {}, and would be a fault in a finer model.", to_string(precision))
            : "None down to int4 was shown to fit. " +
                  std::get<Unanswered>(judge_yardstick(run.check_runs.back())).reason);
  return Unanswered{reason,
                    fits ? fmt::format("If it does compute in {0}, give --precision {0}.", to_string(precision))
                         : "Give the precision that it computes in with --precision.",
                    Check{.reason = reason, .precision = precision}};
}

}  // namespace twinrun
