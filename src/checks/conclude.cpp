#include "checks/conclude.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/namesakes.h"
#include "core/text.h"
#include "model/format.h"
#include "runtime/built_ins.h"

namespace twinrun {
namespace {

std::string side_text(const BackendReport& side, const BackendReport& other, bool with_model) {
  const bool names_version = side.version.empty() || side.name.find("version=") != std::string::npos;
  std::string text = names_version ? side.name : side.name + " " + side.version;
  // Exports in folders all have the same name.
  const std::string name = distinct_name(side.model, {other.model});
  // A server is named by its address already.
  return with_model && !capabilities_by_name(side.backend).is_served ? fmt::format("{} on {}", name, text) : text;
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

std::string wrong_step_text(const Sequence& sequence, const CheckRun& check, size_t step) {
  const double ratio = sequence.noise_ratios[step - 1];
  const bool has_size = std::isfinite(ratio) && !check.rule().has_whole_tolerance();
  const std::string how = has_size ? fmt::format("is {} x what rounding explains", ratio_text(ratio)) : "is wrong";
  switch (check.kind()) {
    case CheckKind::one_pass: return fmt::format("Against its own single pass, step {} {}", step, how);
    case CheckKind::padded_batch: return fmt::format("Each prompt alone matches; in a batch, step {} {}", step, how);
    default: break;
  }
  if (step == 1) return "Step 1 " + how;
  const bool is_prompt = step == 2 && sequence.kl_mean;
  return fmt::format("{}; step {} {}", is_prompt ? "The prompt's pass matches" : "Earlier steps match", step, how);
}

// One proof is enough, unless the other has broken: that might have found a fault.
bool is_stood_in_for(const CheckPlan::Entry& entry, const Unanswered& open, const CheckPlan& plan) {
  return entry.is_proof && !open.broke && std::ranges::any_of(plan.entries(), [&](const CheckPlan::Entry& other) {
           const auto* also_open = std::get_if<Unanswered>(&other.outcome);
           return other.is_proof && (also_open == nullptr || also_open->broke);
         });
}

void add_outcomes(Comparison& comparison, const CheckPlan& plan) {
  comparison.verdict = comparison.error ? Verdict::error : Verdict::match;
  const auto add = [&](Check check, CheckKind kind, Verdict verdict) {
    check.name = to_string(kind);
    check.verdict = verdict;
    comparison.checks.push_back(std::move(check));
  };
  for (const CheckPlan::Entry& entry : plan.entries()) {
    if (const auto* passed = std::get_if<Passed>(&entry.outcome)) {
      if (passed->is_listed) add(passed->check, entry.kind, Verdict::match);
    } else if (const auto* failed = std::get_if<Failed>(&entry.outcome)) {
      if (failed->is_listed) add(failed->check, entry.kind, Verdict::mismatch);
      comparison.verdict = Verdict::mismatch;
    } else if (const auto& open = std::get<Unanswered>(entry.outcome); !is_stood_in_for(entry, open, plan)) {
      if (open.seen && !open.is_waived) add(*open.seen, entry.kind, Verdict::inconclusive);
      comparison.not_run.push_back({to_string(entry.kind), open.reason, open.advice, open.is_waived});
      if (!open.is_waived) comparison.verdict = std::max(comparison.verdict, Verdict::inconclusive);
    }
  }
}

void describe_steps(ComparisonRun& run, Sequence& sequence) {
  const CheckRun* wrong = run.first_wrong_steps();
  const CheckRun& shown = wrong != nullptr ? *wrong : run.most_precise_run();
  sequence.noise_ratios = shown.steps.ratios;
  const Precision precision = run.check_runs.front().rule().shown_precision();
  if (const auto& place = shown.steps.first_wrong) {
    sequence.first_wrong_prompt = shown.steps.first_wrong_name;
    sequence.first_wrong_step = place->step + 1;
    run.comparison.headline += ". " + wrong_step_text(sequence, shown, place->step + 1);
  } else if (sequence.kl_mean && sequence.top1_agreement && precision > Precision::fp32) {
    // Where a layer is at fault, that is no cost of the precision.
    const bool has_fault = !run.nodes.faults.empty() || !run.weights.faults.empty();
    run.comparison.headline +=
        fmt::format(". {} a KL divergence of {:.2g}, and the top token agrees in {} of the steps",
                    has_fault ? "It has" : fmt::format("{} costs", to_string(precision)), *sequence.kl_mean,
                    percent_text(*sequence.top1_agreement));
  }
}

// An error shows if any check would have shown it.
std::optional<double> resolution_of_match(ComparisonRun& run) {
  std::optional<double> finest = run.check_runs.front().accumulator.resolution();
  const CheckRun* measured = run.find_check(CheckKind::yardstick);
  if (finest && measured != nullptr && measured->yardstick && !measured->yardstick->has_excused() &&
      result_of(run.comparison, CheckKind::yardstick) != nullptr)
    finest = std::min(*finest, measured->yardstick->resolution());
  return finest;
}

}  // namespace

const Check* result_of(const Comparison& comparison, CheckKind kind) {
  const auto found = std::ranges::find(comparison.checks, to_string(kind), &Check::name);
  return found == comparison.checks.end() ? nullptr : &*found;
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

void conclude(ComparisonRun& run, const Criteria& criteria, size_t samples) {
  Comparison& comparison = run.comparison;
  const Precisions& precisions = run.precisions;
  const Scope scope = run.scope;
  add_outcomes(comparison, run.plan);
  describe_scope(comparison, scope);
  comparison.scope_text += run.scope_addition;
  const bool with_models =
      !precisions.same_model && !comparison.test.model.empty() && !comparison.reference.model.empty();
  comparison.headline = fmt::format("{} against {}", side_text(comparison.test, comparison.reference, with_models),
                                    side_text(comparison.reference, comparison.test, with_models));
  if (comparison.checks.empty() || run.check_runs.empty()) return;
  if (comparison.verdict == Verdict::match) comparison.resolution = resolution_of_match(run);
  comparison.headline += ", " + counted(samples, comparison.sequence ? "sequence" : "sample");
  if (comparison.sequence) comparison.headline += " of " + counted(comparison.sequence->steps, "step");
  if (std::ranges::any_of(comparison.not_run, &NotRun::waived)) comparison.headline += ", by the outputs alone";
  comparison.precision_lowered = precisions.is_unasked(criteria, precisions.test_lowered);
  if (comparison.precision_lowered && precisions.test_lowered)
    comparison.headline += lowering_text(comparison, precisions, *precisions.test_lowered);
  if (scope == Scope::optimizer) {
    comparison.headline += ". This checks its optimiser only";
    // No second runtime reads the other formats.
    if (has_format(comparison.test.model, FormatKind::onnx))
      comparison.headline += "; for an independent runtime try " + independent_runtime_flag(comparison.test.backend);
  }
  if (comparison.sequence) describe_steps(run, *comparison.sequence);
}

std::vector<std::string> caveats_of(const Comparison& comparison) {
  std::vector<std::string> lines;
  for (const NotRun& each : comparison.not_run) {
    if (comparison.verdict == Verdict::inconclusive || (comparison.verdict == Verdict::match && lines.empty()))
      lines.push_back(each.waived
                          ? "It was judged by the outputs alone. " + each.reason
                          : fmt::format("The check {} gave no answer. {} {}", each.check, each.reason, each.advice));
  }
  std::ranges::copy(comparison.notes, std::back_inserter(lines));
  for (const auto& [node, what] : comparison.unreached) lines.push_back(fmt::format("Unreached: {}: {}.", node, what));
  return lines;
}

Verdict overall_verdict(const std::vector<Comparison>& comparisons) {
  Verdict verdict = comparisons.empty() ? Verdict::error : Verdict::match;
  for (const Comparison& comparison : comparisons) verdict = std::max(verdict, comparison.verdict);
  return verdict;
}

}  // namespace twinrun
