#include "passes/check_accumulator.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

void merge_into(std::vector<std::string>& names, const std::vector<std::string>& more) {
  for (const std::string& name : more) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
}

}  // namespace

bool CheckAccumulator::uses_stated_bound() const {
  return std::ranges::count(outputs_, Bound::stated, &OutputAccumulator::bound) > 0;
}

bool CheckAccumulator::is_ruined() const { return std::ranges::any_of(outputs_, &OutputAccumulator::is_ruined); }

void CheckAccumulator::set_nodes_verdict(std::optional<Verdict> verdict) {
  for (OutputAccumulator& output : outputs_) output.set_nodes_verdict(verdict);
}

bool CheckAccumulator::is_excused() const { return std::ranges::any_of(outputs_, &OutputAccumulator::is_excused); }

void CheckAccumulator::excuse(Excuse why) {
  has_seeded_excuse_ = has_seeded_excuse_ || why == Excuse::seeded_inputs;
  for (OutputAccumulator& output : outputs_) output.excuse(why);
  if (std::ranges::none_of(outputs_, &OutputAccumulator::has_failed)) failures_.clear();
}

SampleOutcome CheckAccumulator::add(size_t index, const Sample& sample, const Tensors& reference, const Tensors& test,
                                    Noise& noise) {
  // A program or a folder of files may give other outputs on a later sample, so each is paired afresh.
  const Pairing pairing = pair_outputs(names_of(reference), names_of(test), rule_.criteria);
  if (pairing.pairs.empty() && pairing.unpaired_reference.empty())
    fail_input("there is nothing to compare: {} has no outputs, or all are ignored", sample.name);
  merge_into(pairing_.unpaired_reference, pairing.unpaired_reference);
  merge_into(pairing_.unpaired_test, pairing.unpaired_test);
  if (samples_++ == 0) first_inputs_ = sample.tensors;
  const bool new_inputs =
      !std::ranges::equal(sample.tensors, first_inputs_, identical, &NamedTensor::tensor, &NamedTensor::tensor);

  FailedSample found{.index = index, .sample = sample, .test = as_reference_names(test, pairing)};
  Tensors paired;
  for (const Pair& pair : pairing.pairs) paired.push_back({pair.reference, at(reference, pair.reference)});
  boxes_.add(sample.name, paired, found.test);
  std::erase_if(found.test, [&](const NamedTensor& named) { return boxes_.takes(named.name); });
  const Padding padding(sample.tensors, kind_ == CheckKind::other_inputs);
  noise.ignore(padding);
  for (const Pair& pair : pairing.pairs) {
    if (boxes_.takes(pair.reference)) continue;
    const auto place = static_cast<size_t>(std::ranges::find(pairing_.pairs, pair.reference, &Pair::reference) -
                                           pairing_.pairs.begin());
    if (place == outputs_.size()) {
      pairing_.pairs.push_back(pair);
      outputs_.emplace_back(pair, rule_);
      scores_.emplace_back();
    }
    const Tensor& whole = found.reference.emplace_back(pair.reference, at(reference, pair.reference)).tensor;
    const NamedTensor expected{pair.reference, padding.removed_from(whole)};
    const Tensor got = padding.removed_from(at(test, pair.test));
    if (kind_ != CheckKind::other_inputs && padding.covers(whole) && got.shape() == whole.shape())
      outputs_[place].add_padded(padding.mask_name(), statistics(whole, at(test, pair.test)),
                                 statistics(expected.tensor, got));
    // Once an output has failed, more perturbed runs would refine its ratio but could not change the verdict.
    const Judgement judgement = judge(expected, got, noise, rule_,
                                      outputs_[place].has_failed() ? policy::few_noise_runs : policy::most_noise_runs);
    outputs_[place].add(sample.name, new_inputs, expected.tensor, got, judgement);
    if (!rule_.judges_logits) scores_[place].add(expected.tensor, got, judgement, rule_);
    outputs_[place].set_damage(scores_[place].damage());
    if (samples_ == 1 && judgement.passed && kind_ == CheckKind::as_configured) {
      std::vector<double> parts = resolution_of(expected, got, noise, rule_);
      // An error that ruins an output is no match, whatever the noise is. That is measured on the whole of it.
      if (!parts.empty() && outputs_[place].can_be_ruined())
        parts.front() = std::min(parts.front(), policy::ruinous_relative_error + judgement.statistics.relative_l2());
      for (const double part : parts) resolution_ = std::max(resolution_.value_or(0), part);
    }
    if (!judgement.passed) found.failed.push_back(pair.reference);
    found.ratio = std::max(found.ratio, judgement.ratio);
  }
  if (found.ratio > worst_ratio_) std::tie(worst_ratio_, worst_index_) = std::tie(found.ratio, index);
  const SampleOutcome outcome{found.failed.empty(), found.ratio};
  if (outcome.passed) return outcome;
  found.noise = noise.measured();
  failures_.push_back(std::move(found));
  std::ranges::stable_sort(failures_, std::greater(), &FailedSample::ratio);
  if (failures_.size() > policy::most_failed_samples) failures_.pop_back();
  if (has_seeded_excuse_) excuse(Excuse::seeded_inputs);
  return outcome;
}

Check CheckAccumulator::finish(std::string* advice) const {
  Check check{.name = to_string(kind_),
              .precision = rule_.shown_precision(),
              .unpaired_reference = pairing_.unpaired_reference,
              .unpaired_test = pairing_.unpaired_test,
              .boxes = boxes_.finish()};
  std::vector<std::string> differences;
  std::vector<std::string> doubts;
  for (const OutputAccumulator& accumulator : outputs_) check.outputs.push_back(accumulator.finish());
  // The terminal shows only the first reasons, so the worst come first.
  std::vector<OutputResult> worst_first = check.outputs;
  std::ranges::stable_sort(worst_first, std::greater(), [](const OutputResult& output) {
    const double ratio = output.noise_ratio.value_or(INFINITY);
    return std::isnan(ratio) ? INFINITY : ratio;
  });
  for (const OutputResult& output : worst_first) {
    if (output.verdict != Verdict::match)
      (output.verdict == Verdict::mismatch ? differences : doubts).push_back(output.name + ": " + output.reason);
  }
  const Verdict on_boxes = check.boxes ? check.boxes->verdict : Verdict::inconclusive;
  if (check.boxes && on_boxes != Verdict::match)
    (on_boxes == Verdict::mismatch ? differences : doubts).push_back("boxes: " + check.boxes->reason);
  if (!differences.empty()) {
    check.verdict = Verdict::mismatch;
    check.reason = join(differences, "\n");
    return check;
  }
  std::string remedy;
  if (!check.unpaired_reference.empty()) {
    check.reason = fmt::format("The reference's {} found no partner; left on the test side: {}. ",
                               quoted_list(check.unpaired_reference), quoted_list(check.unpaired_test));
    remedy = "Pair them with --map, or leave them out with --ignore-output.";
  } else if ((check.boxes ? on_boxes == Verdict::inconclusive : doubts.size() == outputs_.size()) ||
             std::ranges::any_of(outputs_, &OutputAccumulator::is_doubtful)) {
    check.reason = join(doubts, "\n") + "\nSuch outputs show nothing. ";
    remedy = has_seeded_excuse_
                 ? "Give real inputs with --inputs."
                 : "Use inputs like those that the model is meant for, or leave them out with --ignore-output.";
  }
  if (!remedy.empty()) check.verdict = Verdict::inconclusive;
  check.reason += remedy;
  if (advice != nullptr) *advice = remedy;
  return check;
}

std::vector<std::string> CheckAccumulator::notes() const {
  std::vector<std::string> notes;
  std::vector<std::string> by_position;
  for (const Pair& pair : pairing_.pairs) {
    if (pair.by == PairedBy::position) by_position.push_back(pair.reference + " = " + pair.test);
  }
  if (!by_position.empty())
    notes.push_back(fmt::format("Paired by position, as the names differ: {}. --map pairs them otherwise.",
                                join(by_position, ", ")));
  if (!pairing_.unpaired_test.empty())
    notes.push_back(fmt::format("Only the test side has {}; not compared.", quoted_list(pairing_.unpaired_test)));
  const Check check = finish();
  if (check.boxes) merge_into(notes, check.boxes->notes);
  if (check.verdict == Verdict::mismatch && !pairing_.unpaired_reference.empty()) {
    notes.push_back(fmt::format("Only the reference has {}; not compared.", quoted_list(pairing_.unpaired_reference)));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    merge_into(notes, outputs_[i].notes());
    if (check.outputs[i].verdict == Verdict::inconclusive && check.verdict != Verdict::inconclusive) {
      notes.push_back(fmt::format("Output '{}' shows nothing: {}.", check.outputs[i].name, check.outputs[i].reason));
    }
  }
  return notes;
}

}  // namespace twinrun
