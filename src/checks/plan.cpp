#include "checks/plan.h"

#include <algorithm>

#include "core/text.h"

namespace twinrun {
namespace {

// These look beyond the outputs on the user's own samples, so the user may do without them.
bool can_be_waived(CheckKind kind) {
  constexpr std::array kinds = {CheckKind::export_only, CheckKind::one_pass, CheckKind::padded_batch,
                                CheckKind::other_shapes};
  return std::ranges::count(kinds, kind) > 0;
}

}  // namespace

CheckPlan plan(const PairFacts& facts) {
  const bool needs_proof = facts.precision > Precision::fp32;
  const bool has_tokens = facts.pass == PassKind::tokens;
  std::vector<std::pair<CheckKind, bool>> needs = {
      {CheckKind::as_configured, true},
      {CheckKind::full_precision, facts.is_lowered},
      {CheckKind::export_only, facts.has_export},
      {CheckKind::own_precision, facts.has_fp32_outputs},
      {CheckKind::other_inputs, facts.has_seeded_calls},
      {CheckKind::classical, facts.is_classical},
      {CheckKind::boxes, facts.has_raw_head},
      {CheckKind::one_pass, has_tokens && facts.reads_cache},
      {CheckKind::padded_batch, has_tokens && facts.takes_padding},
      {CheckKind::divergence, has_tokens},
      {CheckKind::nodes, needs_proof || facts.has_dumps},
      {CheckKind::yardstick, needs_proof},
      {CheckKind::weights, facts.shows_weights && !facts.is_waived},
      {CheckKind::other_shapes, facts.tries_other_shapes},
  };
  for (const CheckKind kind : facts.shipped) needs.emplace_back(kind, true);
  CheckPlan planned;
  planned.is_waived_ = facts.is_waived;
  for (const auto& [kind, is_needed] : needs) {
    if (!is_needed) continue;
    // In a dump no layer was run alone, so its layers can show a fault and cannot prove that there is none.
    const bool is_proof = kind == CheckKind::yardstick || (kind == CheckKind::nodes && !facts.has_dumps);
    const bool is_waived = is_proof && facts.is_waived;
    const Unanswered at_first =
        is_waived ? Unanswered{.reason = "Below fp32 the outputs alone hide many faults.",
                               .advice = "Run without --quick, and without a tolerance for the whole model.",
                               .is_waived = true}
                  : Unanswered{.reason = "It was not reached, as another check had failed or broken off.",
                               .advice = "Mend what that one found, and run again."};
    planned.entries_.push_back({kind, at_first, is_proof, is_waived});
  }
  return planned;
}

bool CheckPlan::is_open(CheckKind kind) const {
  return std::ranges::any_of(entries_, [&](const Entry& each) { return each.kind == kind && !each.is_settled; });
}

void CheckPlan::settle(CheckKind kind, const std::function<CheckOutcome()>& check) {
  if (!is_open(kind)) return;
  Entry& entry = *std::ranges::find(entries_, kind, &Entry::kind);
  entry.is_settled = true;
  try {
    entry.outcome = check();
  } catch (const Error& error) {
    entry.outcome = broken_by(error.failure());
  } catch (const std::exception& error) {
    entry.outcome = broken_by({.kind = ErrorKind::runtime, .message = error.what()});
  }
  if (auto* open = std::get_if<Unanswered>(&entry.outcome))
    open->is_waived = is_waived_ && can_be_waived(kind) && !open->broke;
}

const CheckOutcome* CheckPlan::outcome_of(CheckKind kind) const {
  const auto found = std::ranges::find(entries_, kind, &Entry::kind);
  return found == entries_.end() ? nullptr : &found->outcome;
}

bool CheckPlan::has_failed() const {
  return std::ranges::any_of(entries_, [](const Entry& each) { return std::holds_alternative<Failed>(each.outcome); });
}

Unanswered broken_by(const Failure& failure) {
  constexpr size_t most_bytes = 300;
  const std::string advice = failure.how == "timeout"  ? "Give it more time with --timeout."
                             : failure.how == "memory" ? "Give it more memory, or use smaller inputs."
                                                       : "Mend that failure, and run again.";
  const std::string text = first_line(failure.message, most_bytes);
  return {.reason = "It broke off: " + text + (text.ends_with('.') ? "" : "."), .advice = advice, .broke = true};
}

}  // namespace twinrun
