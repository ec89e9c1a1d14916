#include "comparison/other_shapes.h"

#include <algorithm>

#include <fmt/format.h>

#include "comparison/resizing.h"
#include "core/progress.h"
#include "core/text.h"

namespace twinrun {
namespace {

std::vector<DynamicAxis> variable_axes(ComparisonRun& run, const Sample& sample) {
  std::vector<DynamicAxis> axes = dynamic_axes(run.most_precise_run(), sample.tensors);
  std::erase_if(axes, [&](const DynamicAxis& axis) { return !axis.other_size(sample.tensors); });
  return axes;
}

void try_sizes(ComparisonRun& run, const Sample& first, const std::vector<DynamicAxis>& axes, bool is_asked,
               const Settings& settings) {
  Comparison& comparison = run.comparison;
  const CheckRun& base = run.most_precise_run();
  CheckRun& check_run = run.check_runs.emplace_back(base.reference, base.test, base.perturber,
                                                    CheckAccumulator(CheckKind::other_shapes, base.accumulator.rule()));
  std::vector<std::string> refusals;
  std::vector<std::string> failures;
  bool is_frozen = false;
  for (const DynamicAxis& axis : axes) {
    report_progress(settings.progress, "Trying other sizes");
    const int64_t size = axis.other_size(first.tensors).value_or(0);
    const std::string change =
        axis.label + (size == 2 * axis.size_in(first.tensors) ? " doubled" : fmt::format(" at {}", size));
    const Sample sample{fmt::format("{} with {}", first.name, change), resized(first.tensors, axis, size)};
    bool reference_ran = false;
    try {
      const Tensors expected = check_run.reference->run(sample.tensors);
      reference_ran = true;
      Noise noise(check_run.accumulator.rule().precision, *check_run.perturber, sample.tensors);
      noise.set_reference(expected);
      check_run.accumulator.add(0, sample, expected, check_run.test->run(sample.tensors), noise);
    } catch (const Error& error) {
      const std::string text = fmt::format("it fails with {}: {}", change, error.what());
      // A runtime may take only the sizes that it was prepared for, which is no fault of a model that both sides share.
      if (!is_asked && reference_ran && run.precisions.same_model) {
        comparison.notes.push_back("The test side was checked with a batch of 1 only, as " + text);
        continue;
      }
      (reference_ran ? failures : refusals).push_back(text);
      is_frozen = is_frozen || (reference_ran && !run.precisions.same_model &&
                                !runs_on_plain_runtime(check_run.test->side(), sample.tensors, settings));
    }
  }
  const std::vector<FailedSample>& wrong = check_run.accumulator.failed_samples();
  if (!is_asked && failures.empty() && wrong.empty()) return;
  Check check = check_run.accumulator.is_empty() ? Check{.name = to_string(CheckKind::other_shapes),
                                                         .precision = check_run.accumulator.rule().shown_precision()}
                                                 : check_run.accumulator.finish();
  if (!wrong.empty()) check.reason = fmt::format("on {}:\n{}", wrong.front().sample.name, check.reason);
  if (!failures.empty()) {
    check.verdict = Verdict::mismatch;
    const std::string text = "the test side is right at the given sizes, but " + join(failures, "; ");
    if (is_frozen) run.add_cause({CauseKind::frozen_shape, text, frozen_shape_advice});
    if (!is_frozen) check.reason = wrong.empty() ? text : check.reason + "\n" + text;
  } else if (!refusals.empty() && wrong.empty()) {
    check.verdict = std::max(check.verdict, Verdict::inconclusive);
    check.reason = "The reference cannot take every size that is declared dynamic; " + join(refusals, "; ");
  }
  comparison.checks.push_back(check);
  comparison.verdict = check.verdict;
  if (comparison.verdict != Verdict::match) comparison.resolution.reset();
}

}  // namespace

void check_other_shapes(ComparisonRun& run, const Samples& samples, const Settings& settings) {
  if (run.comparison.verdict != Verdict::match) return;
  const Sample first = samples.at(0);
  const std::vector<DynamicAxis> axes = variable_axes(run, first);
  if (axes.empty()) {
    run.comparison.notes.emplace_back(
        "--vary-shapes found no dynamic axis on the test side, so no other size was tried.");
    return;
  }
  try_sizes(run, first, axes, true, settings);
}

void check_larger_batch(ComparisonRun& run, const Samples& samples, const Settings& settings) {
  if (run.comparison.verdict != Verdict::match) return;
  const Sample first = samples.at(0);
  std::vector<DynamicAxis> axes = variable_axes(run, first);
  std::erase_if(axes, [&](const DynamicAxis& axis) { return !axis.is_batch() || axis.size_in(first.tensors) != 1; });
  if (!axes.empty()) try_sizes(run, first, axes, false, settings);
}

}  // namespace twinrun
