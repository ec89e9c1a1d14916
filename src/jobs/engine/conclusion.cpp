#include "jobs/engine/conclusion.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

std::string side_text(const BackendReport& side, bool with_model) {
  std::string text = side.version.empty() ? side.name : side.name + " " + side.version;
  return with_model ? fmt::format("{} on {}", fs::path(side.model).filename().string(), text) : text;
}

std::string independent_backend(const Comparison& comparison) {
  return comparison.test.backend == "openvino" ? "--ref onnxruntime:opt=none" : "--test openvino";
}

std::string lowering_text(const Comparison& comparison, const Precisions& precisions, Precision lowered) {
  const std::string& backend = comparison.test.backend;
  std::string text = fmt::format(". {} lowered the precision to {} by itself", backend, to_string(lowered));
  return precisions.has_rerun ? text + fmt::format("; {}:precision=fp32 stops that", backend) : text;
}

}  // namespace

Rule Precisions::rule(const Criteria& criteria, std::optional<Precision> lowered) const {
  Rule rule{.precision = std::max(reference.floats, test.floats),
            .quantized = reference.quantized || test.quantized,
            .criteria = criteria};
  // Weights that both models store alike are the same numbers, however narrow. Steps cover quantized ones.
  const Precision weights = std::max(reference.weights, test.weights);
  if (reference.weights != test.weights && (weights != Precision::int8 || !rule.quantized))
    rule.precision = std::max(rule.precision, weights);
  for (const auto& other : {reference_lowered, criteria.precision, lowered}) {
    if (other && (other != Precision::int8 || !rule.quantized)) rule.precision = std::max(rule.precision, *other);
  }
  return rule;
}

Rule Precisions::rerun_rule(const Criteria& criteria) const {
  // What is allowed is for the runtime's own choice. It still covers the conversion of a second model.
  Criteria strict = criteria;
  if (same_model) strict.precision.reset();
  return rule(strict, rerun_lowered);
}

void add_check(Comparison& comparison, const Tally& tally) {
  if (tally.is_empty()) return;
  comparison.checks.push_back(tally.finish());
  for (const std::string& note : tally.notes()) {
    if (std::ranges::count(comparison.notes, note) == 0) comparison.notes.push_back(note);
  }
}

void set_scope(Comparison& comparison, bool same_model) {
  const BackendReport& reference = comparison.reference;
  const BackendReport& test = comparison.test;
  const auto command = [](const BackendReport& side) {
    return side.settings.contains("command") ? side.settings.at("command") : "";
  };
  // A callable of the Python API has no version, and may run on anything.
  const bool known = test.backend != "live" || !test.version.empty();
  const bool same_runtime = known && reference.backend == test.backend && reference.version == test.version &&
                            reference.device == test.device && command(reference) == command(test);
  if (same_model && same_runtime) {
    comparison.scope = "optimizer";
    comparison.scope_text =
        "One runtime against itself: its optimiser and settings are checked, not its kernels or the export.";
  } else if (same_model) {
    comparison.scope = "runtime";
    comparison.scope_text =
        "One model on two runtimes: the runtime is checked, not the export. Give the original model first to check "
        "that too.";
  } else if (same_runtime) {
    comparison.scope = "export";
    comparison.scope_text = "Two models on one runtime: the export is checked, not the runtime's kernels.";
  } else {
    comparison.scope = "export_and_runtime";
    comparison.scope_text = "Two models on two runtimes: the export and the runtime are checked together.";
  }
}

void conclude(Comparison& comparison, const Precisions& precisions, const Criteria& criteria, size_t samples) {
  const auto unasked = [&](const std::optional<Precision>& lowered) {
    return !precisions.lowering_asked && lowered > precisions.rule(criteria, std::nullopt).precision;
  };
  const auto finest_run = precisions.has_rerun ? precisions.rerun_lowered : precisions.test_lowered;
  if (finest_run && unasked(finest_run) && !comparison.checks.empty() &&
      comparison.checks.front().verdict == Verdict::match) {
    comparison.checks.front().verdict = Verdict::inconclusive;
    comparison.checks.front().reason = fmt::format(
        "It agrees within {0} rounding, which hides real faults, and it cannot be run more precisely. --precision {0} "
        "accepts that.",
        to_string(*finest_run));
  }
  for (Check& check : comparison.checks) {
    // What a live object returns is data: one more item in a list is one more detection.
    if (comparison.test.backend != "live" || check.verdict != Verdict::match || check.unpaired_test.empty()) continue;
    check.verdict = Verdict::inconclusive;
    check.reason = fmt::format("The test side also returns {}. If that is meant, leave it out with ignore_output.",
                               quoted_list(check.unpaired_test));
  }
  comparison.verdict = comparison.error ? Verdict::error : Verdict::match;
  for (const Check& check : comparison.checks) comparison.verdict = std::max(comparison.verdict, check.verdict);

  const bool with_models =
      !precisions.same_model && !comparison.test.model.empty() && !comparison.reference.model.empty();
  comparison.headline = fmt::format("{} against {}", side_text(comparison.test, with_models),
                                    side_text(comparison.reference, with_models));
  if (comparison.checks.empty()) return;
  comparison.headline += ", " + counted(samples, "sample");
  comparison.precision_lowered = unasked(precisions.test_lowered);
  if (comparison.precision_lowered && precisions.test_lowered)
    comparison.headline += lowering_text(comparison, precisions, *precisions.test_lowered);
  if (comparison.scope == "optimizer") {
    comparison.headline += fmt::format(". This checks its optimiser only; for an independent runtime try {}",
                                       independent_backend(comparison));
  }
}

Verdict overall_verdict(const std::vector<Comparison>& comparisons) {
  Verdict verdict = comparisons.empty() ? Verdict::error : Verdict::match;
  for (const Comparison& comparison : comparisons) verdict = std::max(verdict, comparison.verdict);
  return verdict;
}

}  // namespace twinrun
