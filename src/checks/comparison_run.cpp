#include "checks/comparison_run.h"

#include <algorithm>

namespace twinrun {

bool ComparisonRun::has_wrong_network() const {
  const auto has_failed = [](const CheckPlan::Entry& each) { return std::holds_alternative<Failed>(each.outcome); };
  return std::cmp_greater(std::ranges::count_if(plan.entries(), has_failed), shipped_causes.size());
}

CheckRun* ComparisonRun::find_check(CheckKind kind) {
  const auto found = std::ranges::find_if(check_runs, [&](const CheckRun& each) { return each.kind() == kind; });
  return found == check_runs.end() ? nullptr : &*found;
}

CheckRun& ComparisonRun::most_precise_run() {
  CheckRun* rerun = find_check(CheckKind::full_precision);
  return rerun != nullptr ? *rerun : check_runs.front();
}

CheckRun* ComparisonRun::most_isolating_failure() {
  for (const CheckKind kind : {CheckKind::export_only, CheckKind::full_precision, CheckKind::as_configured,
                               CheckKind::own_precision, CheckKind::other_inputs, CheckKind::other_shapes}) {
    if (CheckRun* found = find_check(kind);
        found != nullptr && !comparison.sequence && !found->accumulator.failed_samples().empty())
      return found;
  }
  return nullptr;
}

void ComparisonRun::add_cause(const ProvedCause& cause) {
  comparison.causes.push_back(to_result(cause));
  cause_kinds.push_back(cause.kind);
  causes.push_back(cause);
}

void ComparisonRun::add_note(const std::string& note) {
  if (std::ranges::count(comparison.notes, note) == 0) comparison.notes.push_back(note);
}

CheckRun* ComparisonRun::first_wrong_steps() {
  for (const CheckKind kind : {CheckKind::full_precision, CheckKind::as_configured, CheckKind::export_only,
                               CheckKind::own_precision, CheckKind::one_pass, CheckKind::padded_batch}) {
    const CheckOutcome* outcome = plan.outcome_of(kind);
    CheckRun* found = find_check(kind);
    if (found != nullptr && found->steps.first_wrong && outcome != nullptr && std::holds_alternative<Failed>(*outcome))
      return found;
  }
  return nullptr;
}

}  // namespace twinrun
