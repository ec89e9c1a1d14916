#include "verdict/output_accumulator.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "verdict/error_map.h"

namespace twinrun {
namespace {

// The shape without trailing ones, if the tensor looks like class scores: [classes], [rows, classes] or [rows, classes,
// 1, 1].
std::optional<Shape> as_class_scores(const Tensor& tensor) {
  Shape shape = tensor.shape();
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  if (!is_float(tensor.dtype()) || shape.empty() || shape.size() > 2 || shape.back() < 2) return std::nullopt;
  return shape;
}

bool is_zero_or_unit(double value) { return value == 0 || std::abs(std::abs(value) - 1) <= policy::saturation_margin; }

// Whether every element has one of two values, as after a Sigmoid or a Clip whose inputs are far too large.
bool is_saturated(const Tensor& tensor, double low, double high) {
  if (!is_float(tensor.dtype())) return false;
  if (tensor.size() <= 2)
    return is_zero_or_unit(high) && (is_zero_or_unit(low) || std::abs(low) <= policy::saturation_margin);
  const double margin = policy::saturation_margin * std::min(high - low, 1.0);
  for (size_t i = 0; i < tensor.size(); ++i) {
    const double value = item(tensor, i);
    if (value - low > margin && high - value > margin) return false;
  }
  return true;
}

void keep_larger(Extreme& extreme, double error, size_t index, const std::string& sample, const Tensor& reference,
                 const Tensor& test) {
  if (error > extreme.error)
    extreme = {error, sample, unravel_index(index, test.shape()), item(reference, index), item(test, index)};
}

}  // namespace

OutputAccumulator::OutputAccumulator(const Pair& pair, const MatchRule& rule)
    : precision_(rule.shown_precision()),
      limit_(rule.limit()),
      judges_logits_(rule.judges_logits),
      result_{.name = pair.reference, .test_name = pair.test, .paired_by = to_string(pair.by)} {}

void OutputAccumulator::track_variation(bool new_inputs, const Tensor& reference, const Statistics& found) {
  saw_new_inputs_ = saw_new_inputs_ || new_inputs;
  if (!varies_between_samples_) {
    const std::pair content(
        reference.shape(),
        std::hash<std::string_view>()({reinterpret_cast<const char*>(reference.data()), reference.nbytes()}));
    if (result_.samples == 0) first_ = content;
    varies_between_samples_ = first_ != content;
  }
  const bool has_values =
      found.reference_min < found.reference_max || (found.count == 1 && found.reference_min == found.reference_max);
  varies_within_a_sample_ =
      varies_within_a_sample_ || (has_values && !is_saturated(reference, found.reference_min, found.reference_max));
}

void OutputAccumulator::add(const std::string& sample, bool new_inputs, const Tensor& reference, const Tensor& test,
                            const Judgement& judgement) {
  const Statistics& found = judgement.statistics;
  track_variation(new_inputs, reference, found);
  ++result_.samples;
  result_.failed_samples += judgement.passed ? 0 : 1;
  // The stated bound is the weakest, so the result names it if any sample needed it.
  if (judgement.bound != Bound::none && bound_ != Bound::stated) bound_ = judgement.bound;
  if (judgement.ratio > worst_ratio_) {
    worst_ratio_ = judgement.ratio;
    worst_problem_ = judgement.problem + judgement.allowed;
    result_.worst_sample = sample;
    result_.dtype = reference.dtype();
    result_.shape = reference.shape();
    test_dtype_ = test.dtype();
    worst_ = {reference, test};
    errors_.reset();
  }
  if (reference.shape() != test.shape()) {
    accumulate(total_, {.count = reference.size(), .out_of_bounds = reference.size()});
    result_.cosine = NAN;
    return;
  }
  accumulate(total_, found);
  doubtful_ = doubtful_ || judgement.doubtful;
  worst_relative_error_ = std::max(worst_relative_error_, found.relative_l2());
  result_.cosine = std::min(result_.cosine, found.cosine());
  keep_larger(result_.max_abs, found.max_abs_error, found.max_abs_index, sample, reference, test);
  keep_larger(result_.max_rel, found.max_rel_error, found.max_rel_index, sample, reference, test);
  if (found.nonfinite_unequal > 0)
    keep_larger(result_.max_abs, INFINITY, found.first_nonfinite_unequal, sample, reference, test);
  if (const auto rows = as_class_scores(reference)) {
    result_.top1_rows += reference.size() / static_cast<size_t>(rows->back());
    result_.top1_changes += top1_changes(reference.reshape(*rows), test.reshape(*rows));
  }
}

void OutputAccumulator::add_padded(const std::string& mask, const Statistics& whole, const Statistics& kept) {
  mask_ = mask;
  padded_.error_squares += std::max(whole.error_squares - kept.error_squares, 0.0);
  padded_.reference_squares += std::max(whole.reference_squares - kept.reference_squares, 0.0);
}

std::optional<std::string> OutputAccumulator::ruinous_error() const {
  if (!can_be_ruined()) return std::nullopt;
  if (total_.relative_l2() > policy::ruinous_relative_error)
    return fmt::format("the error is {} of the signal", percent_text(total_.relative_l2()));
  return damage_;
}

void OutputAccumulator::excuse(Excuse why) {
  if (!std::isfinite(worst_ratio_) || bound_ == Bound::tolerance || (!has_failed() && !ruinous_error())) return;
  if (why == Excuse::sound_layers && (ruinous_error() || worst_relative_error_ > policy::ruinous_relative_error))
    return;
  result_.failed_samples = 0;
  excuse_ = why;
}

bool OutputAccumulator::is_doubtful() const {
  return (doubtful_ && !is_negligible()) || ruinous_error() || excuse_ == Excuse::seeded_inputs;
}

OutputResult OutputAccumulator::finish() const {
  OutputResult result = result_;
  if (!errors_ && worst_[0].shape() == worst_[1].shape() && worst_[0].size() > 0)
    errors_ = std::make_shared<ErrorMap>(map_errors(worst_[0], worst_[1]));
  result.errors = errors_;
  result.bound = to_string(bound_);
  if (bound_ != Bound::tolerance && bound_ != Bound::exact) {
    result.noise_ratio = worst_ratio_;
    result.noise_limit = limit_;
  }
  const bool comparable = !std::isnan(result.cosine);
  if (!comparable && result.max_abs.error == 0) result.max_abs.error = result.max_rel.error = NAN;
  result.relative_l2 = comparable ? total_.relative_l2() : NAN;
  result.snr_db = comparable ? total_.snr_db() : NAN;
  result.out_of_bounds =
      static_cast<double>(total_.out_of_bounds) / static_cast<double>(std::max<size_t>(total_.count, 1));
  result.informative = varies_within_a_sample_ && (varies_between_samples_ || !saw_new_inputs_);
  if (has_failed()) {
    result.verdict = Verdict::mismatch;
    result.reason = worst_problem_;
    if (result.samples > 1)
      result.reason += fmt::format(" ({} of {} samples fail; the worst is {})", result.failed_samples, result.samples,
                                   result.worst_sample);
  } else if (excuse_ == Excuse::seeded_inputs) {
    result.verdict = Verdict::inconclusive;
    result.reason =
        fmt::format("it is off by {}, but seeded inputs may leave the ranges that the model was calibrated for",
                    percent_text(result.relative_l2));
  } else if (const auto ruinous = ruinous_error(); ruinous && precision_ > Precision::fp32) {
    result.verdict = Verdict::mismatch;
    result.reason = nodes_verdict_ == Verdict::match
                        ? fmt::format("{} rounding alone wrecks it: {}", to_string(precision_), *ruinous)
                    : nodes_verdict_ ? *ruinous
                                     : fmt::format("{}, which {} rounding or a fault may have caused", *ruinous,
                                                   to_string(precision_));
  } else if (is_doubtful()) {
    result.verdict = Verdict::inconclusive;
    result.reason = fmt::format(
        "the error is {} of the signal, but {} rounding moves it as much, as when TopK picks among equal scores",
        percent_text(result.relative_l2), to_string(precision_));
  } else if (result.noise_ratio && !judges_logits_ && result.relative_l2 > policy::ruinous_relative_error) {
    result.verdict = Verdict::inconclusive;
    result.informative = false;
    result.reason = fmt::format("its values are all below {:g}, and mostly rounding", policy::negligible_score);
  } else if (!result.informative) {
    result.verdict = Verdict::inconclusive;
    result.reason = "it is constant, saturated or empty on every sample";
  }
  return result;
}

std::vector<std::string> OutputAccumulator::notes() const {
  std::vector<std::string> notes;
  if (result_.dtype != test_dtype_) {
    notes.push_back(fmt::format("Output '{}' is {} on the reference and {} on the test side.", result_.name,
                                to_string(result_.dtype), to_string(test_dtype_)));
  }
  const double scale = std::sqrt(total_.test_squares / total_.reference_squares);
  if (bound_ == Bound::tolerance && !has_failed() && std::max(scale, 1 / scale) > policy::notable_scale_factor) {
    notes.push_back(
        fmt::format("Output '{}' is {:.3g} times the size of the reference's, which the given tolerance lets pass.",
                    result_.name, scale));
  }
  if (excuse_ == Excuse::sound_layers) {
    notes.push_back(
        fmt::format("Output '{}' is off by up to {}, which is more than its noise. No layer is at fault: rounding and "
                    "clipping add up "
                    "to that. `twinrun eval` says what it costs.",
                    result_.name, percent_text(worst_relative_error_)));
  } else if (!has_failed() && !is_doubtful() && !is_negligible() && !judges_logits_ &&
             nodes_verdict_ != Verdict::mismatch && bound_ != Bound::tolerance &&
             total_.relative_l2() > policy::notable_relative_error) {
    notes.push_back(
        fmt::format("Output '{}' is off by {} of its size. {} rounding explains that much{}.", result_.name,
                    percent_text(total_.relative_l2()), to_string(precision_),
                    nodes_verdict_ ? "; `twinrun eval` says what that costs" : ", and would hide a fault as large"));
  }
  if (padded_.error_squares > 0) {
    notes.push_back(
        fmt::format("Output '{}' is judged only where '{}' is 1. At the padded positions its relative error is {:.2g}.",
                    result_.name, mask_, padded_.relative_l2()));
  }
  if (total_.nonfinite_equal > 0) {
    notes.push_back(fmt::format("Output '{}' has NaN or infinity in {}, the same on both sides.", result_.name,
                                counted(total_.nonfinite_equal, "place")));
  }
  return notes;
}

}  // namespace twinrun
