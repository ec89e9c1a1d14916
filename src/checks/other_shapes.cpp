#include "checks/other_shapes.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/other_inputs.h"
#include "checks/outputs.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"
#include "passes/resizing.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// What went wrong at other sizes, each as a clause.
struct SizeTrials {
  std::vector<std::string> refusals;  // Of the reference.
  std::vector<std::string> failures;  // Of the test side.
  bool is_frozen = false;
};

// The second sample, if that has the shapes of the first.
std::optional<Tensors> next_alike(const Samples& samples) {
  if (samples.size() < 2) return std::nullopt;
  Tensors next = samples.at(1).tensors;
  const auto shape_of = [](const NamedTensor& each) { return std::pair(each.tensor.shape(), each.tensor.dtype()); };
  if (!std::ranges::equal(samples.at(0).tensors, next, {}, shape_of, shape_of)) return std::nullopt;
  return next;
}

// A batch of 2 whose second row is real. A detector may find nothing in a row that was made up, and so show no fault
// there. The first row is the next sample, if that has the same shapes.
Tensors real_batch(const Samples& samples, const DynamicAxis& axis) {
  const Tensors first = samples.at(0).tensors;
  const std::optional<Tensors> next = next_alike(samples);
  Tensors batch = resized(first, axis, 2);
  for (const auto& [input, position] : axis.places) {
    Tensor& tensor = batch.at(input).tensor;
    tensor = take(tensor, position, {1, 0});
    if (next && position == 0)
      std::copy_n(next->at(input).tensor.data(), next->at(input).tensor.nbytes(), tensor.mutable_data());
  }
  return batch;
}

bool takes_real_batch(const Samples& samples, const Tensors& first, const DynamicAxis& axis) {
  return !samples.seeded && axis.is_batch() && axis.other_size(first) == 2 && axis.size_in(first) == 1 &&
         std::ranges::all_of(axis.places, [&](const auto& place) {
           return first.at(place.first).tensor.shape().at(place.second) == 1;
         });
}

// An error that only the layers could excuse would fail in a batch for its size alone. So the batch gets the same
// excuse, which holds only for rows whose error is known: a row that was made up may be off by any amount.
void keep_batches_of_samples(ComparisonRun& run, const Samples& samples, std::vector<DynamicAxis>& axes) {
  const Tensors first = samples.at(0).tensors;
  const bool has_next = next_alike(samples).has_value();
  const size_t dropped = std::erase_if(axes, [&](const DynamicAxis& axis) {
    return !has_next || !takes_real_batch(samples, first, axis) ||
           std::ranges::any_of(axis.places, [](const auto& place) { return place.second != 0; });
  });
  if (dropped > 0)
    run.comparison.unreached.push_back(
        {"batch",
         "a larger one was not tried. The outputs are off by more than their noise, so that takes a batch of real "
         "samples: give one with --inputs"});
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
    const Sample sample{fmt::format("{} with {}", first.name, change), takes_real_batch(samples, first.tensors, axis)
                                                                           ? real_batch(samples, axis)
                                                                           : resized(first.tensors, axis, size)};
    std::string refusal;
    const std::optional<Tensors> expected = run_unless_refused(*check_run.reference, sample.tensors, &refusal);
    if (!expected) {
      trials.refusals.push_back(fmt::format("it fails with {}: {}", change, refusal));
      continue;
    }
    Tensors got;
    try {
      got = check_run.test->run(sample.tensors);
    } catch (const Error& error) {
      // A run that was cut short might still have given the right answer.
      if (const std::string& how = error.failure().how; !how.empty() && how != "crash") throw;
      trials.failures.push_back(fmt::format("it fails with {}: {}", change, error.what()));
      trials.is_frozen =
          trials.is_frozen || (!same_model && !runs_on_plain_runtime(check_run.test->side(), sample.tensors, settings));
      continue;
    }
    Noise noise(check_run.rule().precision, *check_run.perturber, sample.tensors);
    noise.set_reference(*expected);
    check_run.add(0, sample, *expected, got, noise);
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
  const bool is_given = !is_asked && !samples.seeded;
  const bool is_lossy = is_given && run.most_precise_run().accumulator.is_excused();
  if (is_lossy) keep_batches_of_samples(run, samples, axes);
  if (axes.empty()) {
    if (is_asked) run.add_note("--vary-shapes found no dynamic axis on the test side, so no other size was tried.");
    return Passed{.is_listed = false};
  }
  CheckRun& check_run = run.check_runs.emplace_back(run.most_precise_run().again_as(CheckKind::other_shapes));
  const SizeTrials trials = try_sizes(check_run, samples, axes, run.precisions.same_model, settings);
  if (is_lossy) check_run.accumulator.excuse(Excuse::sound_layers);
  const std::vector<FailedSample>& wrong = check_run.accumulator.failed_samples();
  Check check = check_run.accumulator.is_empty() ? Check{.precision = check_run.rule().shown_precision()}
                                                 : check_run.accumulator.finish();
  if (!wrong.empty()) check.reason = fmt::format("on {}:\n{}", wrong.front().sample.name, check.reason);
  const std::string failures = join(trials.failures, "; ");
  const bool loses_boxes = check.boxes && check.boxes->verdict == Verdict::mismatch;
  // A wrong answer at one size counts, whatever has become of the others.
  if (!wrong.empty() || loses_boxes || (!failures.empty() && !is_given && (is_asked || !run.precisions.same_model))) {
    const std::string opening = run.plan.has_ended_as<Passed>(CheckKind::as_configured)
                                    ? "the test side is right at the given sizes, but "
                                    : "the given sizes show no fault of the test side, but ";
    if (wrong.empty()) check.reason = loses_boxes ? opening + "at others its boxes differ:\n" + check.reason : "";
    if (trials.is_frozen) run.add_cause({CauseKind::frozen_shape, opening + failures, frozen_shape_advice});
    if (!trials.is_frozen && !failures.empty()) check.reason += (check.reason.empty() ? "" : "\n") + opening + failures;
    return Failed{check};
  }
  // The user's own samples have the size that the user runs, and a refusal of another does not pass unseen.
  if (is_given && !failures.empty())
    run.comparison.unreached.push_back({"batch", "the test side declares any size, but " + first_line(failures, 200)});
  if (check_run.error) return broken_by(*check_run.error);
  // A runtime may take only the sizes that it was prepared for, which is no fault of a model that both sides share.
  if (!is_given && !failures.empty())
    return Unanswered{"The model declares a batch of any size, and on the test side " + failures,
                      "If you run a batch of 1 only, say so with --shape, or give --inputs."};
  if (is_lossy && check_run.accumulator.is_excused()) {
    run.comparison.unreached.push_back(
        {"batch", fmt::format("the outputs are off by more than their noise, so in a batch of 2 only an error above {} "
                              "would have shown",
                              percent_text(policy::ruinous_relative_error))});
  } else if (check_run.accumulator.is_excused()) {
    return judge_outputs(run, check_run);
  }
  // A model that cannot take a larger batch is not meant for one.
  if (!is_asked) return Passed{.is_listed = false};
  if (trials.refusals.empty()) return judge_outputs(run, check_run);
  check.reason = "The reference cannot take every size that is declared dynamic; " + join(trials.refusals, "; ");
  return Unanswered{check.reason, "Give samples of the sizes that it takes with --inputs, and leave --vary-shapes out.",
                    check};
}

}  // namespace twinrun
