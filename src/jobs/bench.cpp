#include "twinrun/bench.h"

#include <algorithm>

#include "checks/conclude.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "jobs/compare.h"
#include "passes/prompt_inputs.h"
#include "quantization/mixed_precision.h"
#include "runtime/spec.h"
#include "sequence/state.h"
#include "timing/baseline.h"
#include "timing/entries.h"
#include "timing/generation.h"
#include "timing/loaded_candidates.h"
#include "twinrun/jobs.h"

namespace twinrun {
namespace {

bool has_seeded_inputs(const BenchOptions& options) {
  return options.config.empty() && options.inputs.paths.empty() && options.inputs.samples.empty();
}

constexpr double default_max_slowdown = 0.1;

void check_bench_options(const BenchOptions& options) {
  if (options.iterations == 0 || options.in_flight == 0 || std::ranges::count(options.batches, 0) > 0)
    fail_input("iterations, runs in flight and batch sizes are 1 or more");
  if (options.max_slowdown && options.baseline.empty())
    fail_input("--max-slowdown needs an earlier result to hold against. Give --baseline");
  check_generation_options(options);
}

// Adds the int8 or fp16 version of each ONNX model. It is saved to a file, because compare() takes models by path.
void add_converted_candidates(std::vector<BenchCandidate>& pairs, const BenchOptions& options, const fs::path& scratch,
                              std::vector<std::string>& notes) {
  ModelConverter converter(options.levels, notes);
  for (const BenchCandidate& pair : std::vector(pairs)) {
    const ModelOnBackend side = open_model(pair.model, pair.spec, false, options.settings);
    const auto converted = converter.convert(side);
    if (!converted) continue;
    const fs::path path = scratch / fmt::format("lowered-{}.onnx", pairs.size());
    converted->onnx().save(path);
    pairs.push_back({pair.name + converted->label.substr(side.label.size()), path,
                     side.spec.option("model") ? with_option(pair.spec, {"model", path}) : pair.spec});
  }
  converter.require_any_converted();
}

// An encoder or a classifier has no tokens a second, and takes each prompt in one pass.
BenchOptions with_prompts_as_samples(BenchOptions options) {
  if (options.prompts.empty()) return options;
  Sides sides;
  for (const BenchCandidate& each : list_candidates(options, nullptr))
    sides.push_back({.side = open_model(each.model, each.spec, false, options.settings)});
  const auto encoder = std::ranges::find_if(sides, [](const PendingSide& each) { return cannot_generate(*each.side); });
  if (encoder == sides.end()) return options;
  if (options.steps)
    fail_input("--steps counts generated tokens, and {} generates none. Leave it out to time one pass",
               encoder->side->model.string());
  const CompareOptions asked{.settings = options.settings, .sequence = {.prompts = std::exchange(options.prompts, {})}};
  options.inputs.samples = PromptInputs(sides, asked).samples();
  return options;
}

std::string disagreement_of(const Comparison& comparison, const std::string& first) {
  const auto failed =
      std::ranges::find_if(comparison.checks, [](const Check& check) { return check.verdict == Verdict::mismatch; });
  std::string text = fmt::format("{} against {}", to_string(comparison.verdict), first);
  if (failed != comparison.checks.end()) {
    text += ". " + failed->reason;
  } else if (comparison.verdict == Verdict::inconclusive) {
    text += ". " + comparison.not_run.back().reason;
  }
  return comparison.causes.empty() ? text : text + ". " + comparison.causes.front().evidence;
}

// Runs compare() against `first`, which is the first entry with the same batch size.
void check_agreement(LoadedCandidate& loaded, const LoadedCandidate& first, const BenchOptions& options,
                     BenchResult& result) {
  CompareOptions asked{.model = first.candidate.model,
                       .test_model = loaded.candidate.model,
                       .reference = first.candidate.spec,
                       .tests = {loaded.candidate.spec},
                       .inputs = {.samples = loaded.samples},
                       .criteria = {.precision = options.precision},
                       .settings = options.settings};
  asked.settings.progress = {};
  if (!options.prompts.empty()) {
    asked.inputs = {};
    asked.sequence = {.prompts = options.prompts, .steps = options.steps.value_or(default_generation_steps)};
  }
  // The entry is timed at these sizes only.
  for (const NamedTensor& input :
       loaded.samples.empty() || !options.prompts.empty() ? Tensors() : loaded.samples.front())
    asked.inputs.shapes[input.name] = input.tensor.shape();
  const Comparison comparison = compare(asked, {.are_seeded = has_seeded_inputs(options)}).comparisons.front();
  loaded.entry.agreement = comparison.verdict;
  for (const std::string& caveat : caveats_of(comparison)) result.notes.push_back(loaded.entry.name + ": " + caveat);
  if (comparison.error) record_bench_failure(*comparison.error, loaded.entry.name, result);
  if (comparison.verdict != Verdict::match) loaded.entry.disagreement = disagreement_of(comparison, first.entry.name);
  result.verdict = std::max(result.verdict.value_or(Verdict::match), comparison.verdict);
}

// An entry gets a relative speed only if its outputs are not known to differ.
void check_and_rank(std::vector<LoadedCandidate>& candidates, const BenchOptions& options, BenchResult& result) {
  for (size_t i = 1; i < candidates.size(); ++i) {
    LoadedCandidate& each = candidates[i];
    const LoadedCandidate& first = *std::ranges::find(
        candidates, each.candidate.batch, [](const LoadedCandidate& other) { return other.candidate.batch; });
    report_progress(options.settings.progress, "Checking the answers", i, candidates.size());
    if (options.check && &first != &each) check_agreement(each, first, options, result);
    if (each.entry.agreement.value_or(Verdict::match) == Verdict::match) set_relative_speed(each, candidates.front());
  }
  const auto is_quantized = [](const LoadedCandidate& each) { return each.runner->own_precision().quantized; };
  if (result.verdict == Verdict::mismatch && has_seeded_inputs(options) &&
      std::ranges::any_of(candidates, is_quantized))
    result.notes.emplace_back(
        "int8 is right only inside its calibrated ranges, which seeded inputs often leave. eval says what it costs on "
        "real data; --no-check then ranks it.");
  if (!options.check && candidates.size() > 1)
    result.notes.emplace_back("It was not checked that the entries give the same answers.");
}

// `prompts` is the user's file, whether the options still name it or have its samples.
BenchResult time_and_rank(const BenchOptions& options, const fs::path& prompts) {
  const auto baseline = options.baseline.empty() ? std::nullopt : std::optional(Baseline(options.baseline));
  const auto plan = options.config.empty() ? nullptr : std::make_unique<Plan>(make_plan({.config = options.config}));
  BenchResult result{.provenance = this_machine()};
  if (options.prompts != prompts)
    result.notes.emplace_back("The model generates no tokens, so one pass over the first prompt was timed.");
  const Scratch scratch;
  std::vector<BenchCandidate> pairs = list_candidates(options, plan.get());
  if (has_level_files(options.levels)) add_converted_candidates(pairs, options, scratch.path(), result.notes);
  std::vector<LoadedCandidate> candidates = load_candidates(with_sweeps(pairs, options), options, result);
  if (candidates.empty()) throw Error(result.failures.front());
  const auto generation =
      options.prompts.empty() ? nullptr : std::make_unique<GenerationTimer>(candidates, options, result.notes);
  if (!generation) assign_samples(candidates, options, plan.get(), result);
  std::vector<fs::path> files = {options.config, prompts, options.levels.statistics, options.levels.levels};
  for (const LoadedCandidate& each : candidates) {
    if (baseline) baseline->require(each.entry);
    if (each.candidate.model.parent_path() != scratch.path())
      std::ranges::copy(each.runner->side().files(), std::back_inserter(files));
  }
  result.provenance.files = hash_files(files);
  result.provenance.seed = options.settings.seed;

  if (generation) {
    generation->time(candidates, options.settings.progress);
  } else {
    time_candidates(candidates, options);
  }
  summarize_candidates(candidates, result);
  if (candidates.empty()) throw Error(result.failures.front());
  check_and_rank(candidates, options, result);
  for (LoadedCandidate& each : candidates) {
    if (options.profile) profile_layers(each, result);
    result.results.push_back(std::move(each.entry));
  }
  if (baseline) baseline->judge(result, options.max_slowdown.value_or(default_max_slowdown));
  if (!result.failures.empty()) result.verdict = std::max(result.verdict.value_or(Verdict::match), Verdict::error);
  return result;
}

}  // namespace

BenchResult bench(const BenchOptions& options) {
  check_bench_options(options);
  return time_and_rank(with_prompts_as_samples(options), options.prompts);
}

}  // namespace twinrun
