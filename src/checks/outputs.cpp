#include "checks/outputs.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {

CheckOutcome judge_outputs(ComparisonRun& run, const CheckRun& check_run) {
  const CheckAccumulator& accumulator = check_run.accumulator;
  if (accumulator.is_empty() && !check_run.error && run.test_capabilities.is_served)
    return Unanswered{"The server gave no log-probabilities, and its text alone proves nothing.",
                      "Turn them on in the server, or compare the file that it has loaded."};
  if (accumulator.is_empty())
    return check_run.error ? broken_by(*check_run.error) : Unanswered{"It saw no sample.", "Give at least one."};
  // The notes of the others would repeat these, with slightly other figures.
  constexpr std::array repeating = {CheckKind::export_only, CheckKind::one_pass, CheckKind::padded_batch,
                                    CheckKind::other_shapes};
  if (std::ranges::count(repeating, check_run.kind()) == 0) {
    for (const std::string& note : accumulator.notes()) run.add_note(note);
    for (const std::string& note : check_run.ties ? check_run.ties->notes() : std::vector<std::string>())
      run.add_note(note);
  }
  if (accumulator.uses_stated_bound() && check_run.kind() == CheckKind::as_configured)
    run.add_note("Noise could not be measured on the reference, so a stated bound is used" +
                 (check_run.obstacle.empty() ? "." : ": " + check_run.obstacle));
  std::string advice;
  Check check = accumulator.finish(&advice);
  if (check.verdict == Verdict::mismatch) return Failed{check};
  if (check_run.error) return broken_by(*check_run.error);
  if (const StepLog& steps = check_run.steps; steps.left_out >= steps.judged && steps.left_out > 0)
    return Unanswered{fmt::format("Only {} of {} steps could be judged, and a match needs most. In the others the "
                                  "server gave no log-probabilities, or did not read the reference's tokens.",
                                  steps.judged, steps.judged + steps.left_out),
                      "Use a server that takes token ids, or compare the file that it has loaded.", check};
  // An extra output of a graph is harmless. From a Python object it may be a wrong result, such as one more detection.
  if (check.verdict == Verdict::match && !run.test_capabilities.has_fixed_outputs && !check.unpaired_test.empty()) {
    advice = "If that is meant, leave it out with ignore_output.";
    check.reason = fmt::format("The test side also returns {}. {}", quoted_list(check.unpaired_test), advice);
  }
  if (advice.empty()) return Passed{check};
  return Unanswered{check.reason.substr(0, check.reason.size() - advice.size() - 1), advice, check};
}

CheckOutcome judge_rerun(ComparisonRun& run, const Criteria& criteria) {
  const Precisions& precisions = run.precisions;
  const CheckRun* rerun = run.find_check(CheckKind::full_precision);
  CheckOutcome outcome = rerun != nullptr ? judge_outputs(run, *rerun) : Passed{.is_listed = false};
  const auto finest = precisions.has_rerun ? precisions.rerun_lowered : precisions.test_lowered;
  const auto* passed = std::get_if<Passed>(&outcome);
  if (passed == nullptr || !finest || !precisions.is_unasked(criteria, finest)) return outcome;
  return Unanswered{
      fmt::format(
          "The test side computes in {}, whose rounding hides real faults, and it cannot be run more precisely.",
          to_string(*finest)),
      fmt::format("--precision {} accepts that.", to_string(*finest)),
      passed->is_listed ? std::optional(passed->check) : std::nullopt};
}

CheckOutcome judge_yardstick(const CheckRun& check_run) {
  constexpr const char* otherwise =
      "--quick accepts the outputs alone, and `twinrun eval` says what their error costs.";
  if (check_run.error || !check_run.yardstick) return broken_by(check_run.error.value_or(Failure()));
  const Yardstick& yardstick = *check_run.yardstick;
  Check check{.precision = check_run.rule().shown_precision()};
  const auto worst = yardstick.worst();
  if (!worst && yardstick.has_excused()) return Passed{.is_listed = false};
  if (!worst)
    return Unanswered{"No output has values whose rounding could be measured, as classes and boxes have not.",
                      "Give the scores behind them as an output too. --quick accepts the outputs alone."};
  const std::string error =
      fmt::format("{} '{}' {} off by {}", worst->is_minor_part ? "The smaller values of" : "Output", worst->output,
                  worst->is_minor_part ? "are" : "is", percent_text(worst->error));
  const std::string conversion = to_string(yardstick.conversion());
  if (worst->ratio > yardstick.limit() && !worst->is_measured)
    return Unanswered{fmt::format("{}, and what {} would cost the reference could not be measured{}.", error,
                                  conversion, check_run.obstacle.empty() ? "" : ": " + check_run.obstacle),
                      "That takes PyTorch, an ONNX model or an IR without state as the reference, or its recording. "
                      "--quick accepts the outputs alone."};
  check.reason =
      worst->is_measured
          ? fmt::format(
                "{}, and by {} when the reference is plainly rounded to {}: {} x, where up to {:g} x proves a match.",
                error, percent_text(worst->plain_error), conversion, ratio_text(worst->ratio), yardstick.limit())
          : fmt::format("{}, which storing it explains.", error);
  if (worst->is_measured) check.readings = {{worst->output, worst->ratio, yardstick.limit()}};
  if (worst->ratio > yardstick.limit())
    return Unanswered{
        check.reason + " Some sound converters lose more, so this proves no fault.",
        fmt::format("Compare a form of the model whose layers can be seen, or give more samples. {}", otherwise),
        check};
  // A converter that knows better would cost far less, and a large fault could hide in the difference.
  if (yardstick.largest_plain_error() > policy::ruinous_relative_error)
    return Unanswered{
        fmt::format(
            "Plain rounding to {} ruins this model, with an error of {}, so it is no measure for another conversion.",
            conversion, percent_text(yardstick.largest_plain_error())),
        fmt::format("Compare a form of the model whose layers can be seen. {}", otherwise)};
  return Passed{check};
}

CheckOutcome judge_divergence(const Sequence& sequence, std::optional<double> max_kl, Precision precision,
                              bool has_failed) {
  if (!sequence.kl_mean)
    return Unanswered{"The two sides gave no logits of one shape.", "Give two models with one vocabulary."};
  const Check check{
      .reason =
          max_kl ? fmt::format("the mean KL divergence is {:.3g}, and --max-kl allows {:g}", *sequence.kl_mean, *max_kl)
                 : fmt::format("the mean KL divergence is {:.3g}; above {:g} a model is of no use, whatever "
                               "the reason. --max-kl sets another limit",
                               *sequence.kl_mean, policy::ruinous_kl),
      .precision = precision,
      .readings = {{"KL divergence", *sequence.kl_mean, max_kl.value_or(policy::ruinous_kl)}}};
  if (*sequence.kl_mean <= max_kl.value_or(policy::ruinous_kl)) return Passed{check, max_kl.has_value()};
  return Failed{check, max_kl || !has_failed};
}

}  // namespace twinrun
