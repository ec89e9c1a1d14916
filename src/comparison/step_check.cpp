#include "comparison/step_check.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

std::string wrong_step_text(const Sequence& sequence, const StepCheck& check, size_t step) {
  const double ratio = sequence.noise_ratios[step - 1];
  const bool has_size = std::isfinite(ratio) && !check.rule().tolerance_for("");
  const std::string how = has_size ? fmt::format("is {} x what rounding explains", ratio_text(ratio)) : "is wrong";
  switch (check.accumulator().kind()) {
    case CheckKind::one_pass: return fmt::format("Against its own single pass, step {} {}", step, how);
    case CheckKind::padded_batch: return fmt::format("Each prompt alone matches; in a batch, step {} {}", step, how);
    default: break;
  }
  if (step == 1) return "Step 1 " + how;
  const bool is_prompt = step == 2 && sequence.kl_mean;
  return fmt::format("{}; step {} {}", is_prompt ? "The prompt's pass matches" : "Earlier steps match", step, how);
}

}  // namespace

bool StepCheck::add(StepPlace place, const std::string& name, const Tensors& inputs, const Tensors& reference,
                    const Tensors& test, Noise noise) {
  const Sample sample{fmt::format("{}, step {}", name, place.step + 1), inputs};
  const SampleOutcome outcome = accumulator_.add(place.sequence, sample, reference, test, noise);
  ratios_.resize(std::max(ratios_.size(), place.step + 1));
  ratios_[place.step] = std::max(ratios_[place.step], outcome.ratio);
  if (!outcome.passed && (!first_wrong_ || place.step < first_wrong_->step))
    std::tie(first_wrong_, first_wrong_name_) = std::tie(place, name);
  return outcome.passed;
}

void StepCheck::report_to(Sequence& sequence) const {
  sequence.noise_ratios = ratios_;
  sequence.first_wrong_prompt = first_wrong_name_;
  if (first_wrong_) sequence.first_wrong_step = first_wrong_->step + 1;
}

std::deque<ComparisonRun> begin_runs(const Sides& sides) {
  std::deque<ComparisonRun> runs;
  for (size_t i = 1; i < sides.size(); ++i) runs.push_back(begin_run(sides.front(), sides[i]));
  return runs;
}

void conclude_steps(ComparisonRun& run, const std::vector<const StepCheck*>& checks, const std::string& obstacle,
                    const Criteria& criteria, size_t sequences) {
  Comparison& comparison = run.comparison;
  std::vector<const StepCheck*> listed = checks;
  std::ranges::stable_sort(listed, {}, [](const StepCheck* check) { return check->accumulator().kind(); });
  const std::vector<Check> others = std::exchange(comparison.checks, {});
  for (const StepCheck* check : listed) add_check(comparison, check->accumulator());
  comparison.checks.insert(comparison.checks.end(), others.begin(), others.end());
  if (std::ranges::any_of(checks, [](const StepCheck* each) { return each->accumulator().uses_stated_bound(); }))
    comparison.notes.push_back(stated_bound_note(obstacle));
  run.scope = scope_of(comparison, run.precisions.same_model, run.test_capabilities);
  conclude(comparison, run.scope, run.precisions, run.test_capabilities, criteria, sequences);
  if (checks.empty() || !comparison.sequence) return;

  Sequence& sequence = *comparison.sequence;
  const auto failed =
      std::ranges::find_if(checks, [](const StepCheck* each) { return each->first_wrong().has_value(); });
  const StepCheck& shown = failed != checks.end() ? **failed : *checks.front();
  shown.report_to(sequence);
  if (sequence.first_wrong_step) {
    comparison.headline += ". " + wrong_step_text(sequence, shown, *sequence.first_wrong_step);
  } else if (sequence.kl_mean && sequence.top1_agreement &&
             listed.front()->rule().shown_precision() > Precision::fp32) {
    comparison.headline += fmt::format(
        ". {} costs a KL divergence of {:.2g}, and the top token agrees in {} of the steps",
        to_string(listed.front()->rule().shown_precision()), *sequence.kl_mean, percent_text(*sequence.top1_agreement));
  }
  if (comparison.verdict == Verdict::match) comparison.resolution = shown.accumulator().resolution();
}

}  // namespace twinrun
