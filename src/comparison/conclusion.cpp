#include "comparison/conclusion.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/text.h"
#include "model/format.h"
#include "runtime/built_ins.h"

namespace twinrun {
namespace {

std::string side_text(const BackendReport& side, const BackendReport& other, bool with_model) {
  std::string text = side.version.empty() ? side.name : side.name + " " + side.version;
  const fs::path model = side.model;
  // Exports in folders all have the same name.
  const bool needs_folder = model.filename() == fs::path(other.model).filename();
  const fs::path name = needs_folder ? model.parent_path().filename() / model.filename() : model.filename();
  return with_model ? fmt::format("{} on {}", name.string(), text) : text;
}

// A program that is not given {model} runs a model of its own, whatever file the command line names.
bool brings_own_model(const BackendReport& side) {
  return side.settings.contains("command") && side.settings.at("command").find("{model}") == std::string::npos;
}

void describe_scope(Comparison& comparison, Scope scope) {
  // In the order of Scope.
  constexpr std::array<std::pair<const char*, const char*>, 5> texts = {{
      {"optimizer",
       "One runtime against itself: its optimiser and settings are checked, not its kernels or the export."},
      {"runtime",
       "One model on two runtimes: the runtime is checked, not the export. Give the original model first to check that "
       "too."},
      {"export", "Two models on one runtime: the export is checked, not the runtime's kernels."},
      {"export_and_runtime", "Two models on two runtimes: the export and the runtime are checked together."},
      {"tensors", "Saved tensors: whether they came from the same inputs is not known."},
  }};
  std::tie(comparison.scope, comparison.scope_text) = texts.at(static_cast<size_t>(scope));
}

std::string lowering_text(const Comparison& comparison, const Precisions& precisions, Precision lowered) {
  const std::string& backend = comparison.test.backend;
  std::string text = fmt::format(". {} lowered the precision to {} by itself", backend, to_string(lowered));
  return precisions.has_rerun ? text + fmt::format("; {}:precision=fp32 stops that", backend) : text;
}

}  // namespace

MatchRule Precisions::rule(const Criteria& criteria, std::optional<Precision> lowered) const {
  MatchRule rule{.precision = std::max(reference.floats, test.floats),
                 .quantized = reference.quantized || test.quantized,
                 .criteria = criteria};
  // The type of the weights counts only if the two models store them differently: otherwise they are the same numbers.
  // In a quantized model, int8 is already covered by the quantization noise.
  const Precision weights = std::max(reference.weights, test.weights);
  if (reference.weights != test.weights && (weights != Precision::int8 || !rule.quantized))
    rule.precision = std::max(rule.precision, weights);
  for (const auto& other : {reference_lowered, criteria.precision, lowered}) {
    if (other && (other != Precision::int8 || !rule.quantized)) rule.precision = std::max(rule.precision, *other);
  }
  return rule;
}

MatchRule Precisions::rerun_rule(const Criteria& criteria) const {
  // --precision allows the runtime to lower the precision, which it does not do in this run. With two models it also
  // allows the error of the conversion, so there it still applies.
  Criteria strict = criteria;
  if (same_model) strict.precision.reset();
  return rule(strict, rerun_lowered);
}

void add_check(Comparison& comparison, const CheckAccumulator& accumulator) {
  if (accumulator.is_empty()) return;
  comparison.checks.push_back(accumulator.finish());
  // Its notes would repeat those of the first check, with slightly other figures.
  const std::array repeating = {CheckKind::export_only, CheckKind::one_pass, CheckKind::padded_batch};
  if (std::ranges::count(repeating, accumulator.kind()) > 0 && comparison.checks.size() > 1) return;
  for (const std::string& note : accumulator.notes()) {
    if (std::ranges::count(comparison.notes, note) == 0) comparison.notes.push_back(note);
  }
}

const Check* result_of(const Comparison& comparison, CheckKind kind) {
  const auto found = std::ranges::find(comparison.checks, to_string(kind), &Check::name);
  return found == comparison.checks.end() ? nullptr : &*found;
}

std::string stated_bound_note(const std::string& obstacle) {
  return "Noise could not be measured on the reference, so a stated bound is used" +
         (obstacle.empty() ? "." : ": " + obstacle);
}

Scope scope_of(const Comparison& comparison, bool same_model, const Capabilities& test) {
  const auto runtime_of = [](const BackendReport& side) {
    return std::tuple(side.backend, side.version, side.device,
                      side.settings.contains("command") ? side.settings.at("command") : "");
  };
  // A callable of the Python API reports no version, and two of them may run on quite different runtimes.
  const bool is_known = test.loads_file || !comparison.test.version.empty();
  const bool same_runtime = is_known && runtime_of(comparison.reference) == runtime_of(comparison.test);
  if (same_model && !brings_own_model(comparison.reference) && !brings_own_model(comparison.test))
    return same_runtime ? Scope::optimizer : Scope::runtime;
  return same_runtime ? Scope::export_only : Scope::export_and_runtime;
}

void conclude(Comparison& comparison, Scope scope, const Precisions& precisions, const Capabilities& test,
              const Criteria& criteria, size_t samples) {
  describe_scope(comparison, scope);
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
    // An extra output of a graph is harmless. From a Python object it may be a wrong result, such as one more
    // detection.
    if (test.has_fixed_outputs || check.verdict != Verdict::match || check.unpaired_test.empty()) continue;
    check.verdict = Verdict::inconclusive;
    check.reason = fmt::format("The test side also returns {}. If that is meant, leave it out with ignore_output.",
                               quoted_list(check.unpaired_test));
  }
  comparison.verdict = comparison.error ? Verdict::error : Verdict::match;
  for (const Check& check : comparison.checks) comparison.verdict = std::max(comparison.verdict, check.verdict);

  const bool with_models =
      !precisions.same_model && !comparison.test.model.empty() && !comparison.reference.model.empty();
  comparison.headline = fmt::format("{} against {}", side_text(comparison.test, comparison.reference, with_models),
                                    side_text(comparison.reference, comparison.test, with_models));
  if (comparison.checks.empty()) return;
  comparison.headline += ", " + counted(samples, comparison.sequence ? "sequence" : "sample");
  if (comparison.sequence) comparison.headline += " of " + counted(comparison.sequence->steps, "step");
  comparison.precision_lowered = unasked(precisions.test_lowered);
  if (comparison.precision_lowered && precisions.test_lowered)
    comparison.headline += lowering_text(comparison, precisions, *precisions.test_lowered);
  if (scope == Scope::optimizer) {
    comparison.headline += ". This checks its optimiser only";
    // No second runtime reads the other formats.
    if (has_format(comparison.test.model, FormatKind::onnx))
      comparison.headline += "; for an independent runtime try " + independent_runtime_flag(comparison.test.backend);
  }
}

std::vector<std::string> caveats_of(const Comparison& comparison) {
  std::vector<std::string> lines = comparison.notes;
  for (const auto& [node, what] : comparison.unreached) lines.push_back(fmt::format("Unreached: {}: {}.", node, what));
  return lines;
}

Verdict overall_verdict(const std::vector<Comparison>& comparisons) {
  Verdict verdict = comparisons.empty() ? Verdict::error : Verdict::match;
  for (const Comparison& comparison : comparisons) verdict = std::max(verdict, comparison.verdict);
  return verdict;
}

}  // namespace twinrun
