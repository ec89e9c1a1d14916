#include "passes/check_run.h"

#include <fmt/format.h>

#include "core/arrays.h"

namespace twinrun {
namespace {

void add_to_yardstick(Yardstick& yardstick, const MatchRule& rule, const Sample& sample, const Tensors& expected,
                      const Tensors& got, Noise& noise) {
  const Padding padding(sample.tensors, false);
  noise.ignore(padding);
  const Deviations plain = noise.plain_error(yardstick.conversion());
  const BoxAccumulator boxes(rule.criteria.box_outputs, rule.shown_precision());
  for (const Pair& pair : pair_outputs(names_of(expected), names_of(got), rule.criteria).pairs) {
    const Tensor& right = at(expected, pair.reference);
    // Boxes may come in any order, so the error of their elements says nothing.
    if (!rule.rounds(right.dtype()) || boxes.takes(pair.reference) || right.shape() != at(got, pair.test).shape())
      continue;
    if (rule.tolerance_for(pair.reference)) {
      yardstick.excuse();
      continue;
    }
    const auto cost = plain.find(pair.reference);
    yardstick.add(pair.reference, padding.removed_from(right), padding.removed_from(at(got, pair.test)),
                  cost == plain.end() ? nullptr : &cost->second);
  }
}

}  // namespace

Samples one_sample(Sample sample) {
  return {.sources = {{sample.name, [tensors = std::move(sample.tensors)] { return tensors; }}}};
}

CheckRun CheckRun::again_as(CheckKind other) const {
  CheckRun again{reference, test, perturber, CheckAccumulator(other, rule()), perturbs_test, reads_rerun};
  again.ties = ties ? ties->anew() : nullptr;
  if (accumulator.has_seeded_excuse()) again.accumulator.excuse(Excuse::seeded_inputs);
  return again;
}

void CheckRun::attempt(const std::string& place, const std::function<void()>& work) {
  if (error) return;
  try {
    work();
  } catch (const Error& thrown) {
    if (thrown.failure().kind == ErrorKind::input) throw;
    error = thrown.failure();
    if (!place.empty()) error->message += " (" + place + ")";
  }
}

SampleOutcome CheckRun::add(size_t index, const Sample& sample, const Tensors& expected, const Tensors& got,
                            Noise& noise) {
  if (on_outputs) on_outputs(index, sample, expected, got);
  if (yardstick) add_to_yardstick(*yardstick, rule(), sample, expected, got, noise);
  const SampleOutcome outcome =
      yardstick
          ? SampleOutcome()
          : accumulator.add(index, sample, expected, ties ? ties->settled(sample, expected, got, rule()) : got, noise);
  if (!noise.obstacle().reason.empty()) obstacle = noise.obstacle().reason;
  if (!error) error = noise.obstacle().breakdown;
  return outcome;
}

bool CheckRun::add_step(StepPlace place, const Sample& sample, const Tensors& expected, const Tensors& got,
                        Noise noise) {
  const SampleOutcome outcome = add(
      place.sequence, {fmt::format("{}, step {}", sample.name, place.step + 1), sample.tensors}, expected, got, noise);
  steps.ratios.resize(std::max(steps.ratios.size(), place.step + 1));
  steps.ratios[place.step] = std::max(steps.ratios[place.step], outcome.ratio);
  if (!outcome.passed && (!steps.first_wrong || place.step < steps.first_wrong->step))
    std::tie(steps.first_wrong, steps.first_wrong_name) = std::tie(place, sample.name);
  return outcome.passed;
}

bool CheckRun::is_first_wrong(StepPlace place) const {
  return steps.first_wrong && steps.first_wrong->sequence == place.sequence && steps.first_wrong->step == place.step;
}

}  // namespace twinrun
