#include "checks/mapped_reference.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "passes/token_pass.h"
#include "verdict/policy.h"

namespace twinrun {

bool may_fail_by_mapping(ComparisonRun& run) {
  const CheckRun* check_run = run.find_check(CheckKind::as_configured);
  if (check_run == nullptr || !check_run->reference->side().leaves_weights_mapped ||
      check_run->accumulator.failed_samples().empty())
    return false;
  const FailedSample& worst = check_run->accumulator.failed_samples().front();
  const bool is_small = std::ranges::all_of(worst.failed, [&](const std::string& name) {
    const Tensor& reference = at(worst.reference, name);
    const Tensor& test = at(worst.test, name);
    return reference.shape() == test.shape() &&
           (!is_float(reference.dtype()) ||
            statistics(reference, test).relative_l2() < policy::optimizer_rounding_error);
  });
  if (!is_small) return false;
  ModelOnBackend usual = check_run->reference->side();
  usual.leaves_weights_mapped = false;
  try {
    Runner reference(usual);
    // A step cannot be run again without all those before it.
    if (run.comparison.sequence) return true;
    Tensors expected = reference.run(worst.sample.tensors);
    std::erase_if(expected, [&](const NamedTensor& each) { return std::ranges::count(worst.failed, each.name) == 0; });
    const MatchRule& rule = check_run->accumulator.rule();
    Noise noise(rule.precision, worst.noise);
    return worst_ratio(expected, worst.test, noise, rule) <= rule.limit();
  } catch (const Error&) {
    return false;  // With a copy of its own, the reference may not fit in memory.
  }
}

bool may_fail_by_one_pass(ComparisonRun& run, Pass& pass) {
  auto* tokens = dynamic_cast<TokenPass*>(&pass);
  const CheckRun* wrong = tokens != nullptr ? run.first_wrong_steps() : nullptr;
  try {
    return wrong != nullptr && !run.comparison.error && tokens->steps_otherwise(wrong->steps.first_wrong.value());
  } catch (const Error& error) {
    run.comparison.notes.push_back(
        fmt::format("The reference could not go token by token to the wrong step: {}", error.what()));
    return false;
  }
}

}  // namespace twinrun
