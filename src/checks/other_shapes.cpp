#include "checks/other_shapes.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/other_inputs.h"
#include "checks/outputs.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"
#include "passes/resizing.h"

namespace twinrun {
namespace {

// What went wrong at other sizes, each as a clause.
struct SizeTrials {
  std::vector<std::string> refusals;  // Of the reference.
  std::vector<std::string> failures;  // Of the test side.
  bool is_frozen = false;
};

// A batch of 2 whose second row is real. A detector may find nothing in a row that was made up, and so show no fault
// there. The first row is the next sample, if that has the same shapes.
Tensors real_batch(const Samples& samples, const DynamicAxis& axis) {
  const Tensors first = samples.at(0).tensors;
  const Tensors next = samples.size() > 1 ? samples.at(1).tensors : Tensors();
  const auto shape_of = [](const NamedTensor& each) { return std::pair(each.tensor.shape(), each.tensor.dtype()); };
  const bool has_next = std::ranges::equal(first, next, {}, shape_of, shape_of);
  Tensors batch = resized(first, axis, 2);
  for (const auto& [input, position] : axis.places) {
    Tensor& tensor = batch.at(input).tensor;
    tensor = take(tensor, position, {1, 0});
    if (has_next && position == 0)
      std::copy_n(next.at(input).tensor.data(), next.at(input).tensor.nbytes(), tensor.mutable_data());
  }
  return batch;
}

SizeTrials try_sizes(CheckRun& check_run, const Samples& samples, const std::vector<DynamicAxis>& axes, bool same_model,
                     const Settings& settings) {
  const Sample first = samples.at(0);
  SizeTrials trials;
  for (const DynamicAxis& axis : axes) {
    report_progress(settings.progress, "Trying other sizes");
    const int64_t size = axis.other_size(first.tensors).value_or(0);
    const std::string change =
        axis.label + (size == 2 * axis.size_in(first.tensors) ? " doubled" : fmt::format(" at {}", size));
    const bool is_real = !samples.seeded && axis.is_batch() && size == 2 && axis.size_in(first.tensors) == 1 &&
                         std::ranges::all_of(axis.places, [&](const auto& place) {
                           return first.tensors.at(place.first).tensor.shape().at(place.second) == 1;
                         });
    const Sample sample{fmt::format("{} with {}", first.name, change),
                        is_real ? real_batch(samples, axis) : resized(first.tensors, axis, size)};
    std::string refusal;
    const std::optional<Tensors> expected = run_unless_refused(*check_run.reference, sample.tensors, &refusal);
    if (!expected) {
      trials.refusals.push_back(fmt::format("it fails with {}: {}", change, refusal));
      continue;
    }
    try {
      Noise noise(check_run.rule().precision, *check_run.perturber, sample.tensors);
      noise.set_reference(*expected);
      check_run.add(0, sample, *expected, check_run.test->run(sample.tensors), noise);
    } catch (const Error& error) {
      // A run that was cut short might still have given the right answer.
      if (const std::string& how = error.failure().how; !how.empty() && how != "crash") throw;
      trials.failures.push_back(fmt::format("it fails with {}: {}", change, error.what()));
      trials.is_frozen =
          trials.is_frozen || (!same_model && !runs_on_plain_runtime(check_run.test->side(), sample.tensors, settings));
    }
  }
  return trials;
}

}  // namespace

CheckOutcome check_other_shapes(ComparisonRun& run, const Samples& samples, bool is_asked, const Settings& settings) {
  const Sample first = samples.at(0);
  std::vector<DynamicAxis> axes = dynamic_axes(run.most_precise_run(), first.tensors);
  std::erase_if(axes, [&](const DynamicAxis& axis) {
    return !axis.other_size(first.tensors) || (!is_asked && (!axis.is_batch() || axis.size_in(first.tensors) != 1));
  });
  // An error that only the layers could excuse would fail here for its size alone.
  if (!is_asked && !samples.seeded && run.most_precise_run().accumulator.is_excused()) axes.clear();
  if (axes.empty()) {
    if (is_asked) run.add_note("--vary-shapes found no dynamic axis on the test side, so no other size was tried.");
    return Passed{.is_listed = false};
  }
  CheckRun& check_run = run.check_runs.emplace_back(run.most_precise_run().again_as(CheckKind::other_shapes));
  const SizeTrials trials = try_sizes(check_run, samples, axes, run.precisions.same_model, settings);
  const std::vector<FailedSample>& wrong = check_run.accumulator.failed_samples();
  Check check = check_run.accumulator.is_empty() ? Check{.precision = check_run.rule().shown_precision()}
                                                 : check_run.accumulator.finish();
  if (!wrong.empty()) check.reason = fmt::format("on {}:\n{}", wrong.front().sample.name, check.reason);
  const std::string failures = join(trials.failures, "; ");
  // The user's own samples have the size that the user runs, and a refusal of another does not pass unseen.
  if (!is_asked && !samples.seeded && wrong.empty() && !failures.empty()) {
    run.comparison.unreached.push_back({"batch", "the test side declares any size, but " + first_line(failures, 200)});
    return Passed{.is_listed = false};
  }
  // A runtime may take only the sizes that it was prepared for, which is no fault of a model that both sides share.
  if (!is_asked && run.precisions.same_model && wrong.empty() && !failures.empty())
    return Unanswered{"The model declares a batch of any size, and on the test side " + failures,
                      "If you run a batch of 1 only, say so with --shape, or give --inputs."};
  if (!failures.empty()) {
    const std::string text = "the test side is right at the given sizes, but " + failures;
    if (trials.is_frozen) run.add_cause({CauseKind::frozen_shape, text, frozen_shape_advice});
    if (!trials.is_frozen) check.reason = wrong.empty() ? text : check.reason + "\n" + text;
  }
  const bool loses_boxes = check.boxes && check.boxes->verdict == Verdict::mismatch;
  if (loses_boxes && wrong.empty())
    check.reason = "the test side is right at the given sizes, but not at others:\n" + check.reason;
  if (!failures.empty() || !wrong.empty() || loses_boxes) return Failed{check};
  if (check_run.error) return broken_by(*check_run.error);
  if (check_run.accumulator.is_excused()) return judge_outputs(run, check_run);
  // A model that cannot take a larger batch is not meant for one.
  if (!is_asked) return Passed{.is_listed = false};
  if (trials.refusals.empty()) return judge_outputs(run, check_run);
  check.reason = "The reference cannot take every size that is declared dynamic; " + join(trials.refusals, "; ");
  return Unanswered{check.reason, "Give samples of the sizes that it takes with --inputs, and leave --vary-shapes out.",
                    check};
}

}  // namespace twinrun
