#include "repair/cost.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/url.h"
#include "runtime/spec.h"
#include "timing/loaded_candidates.h"

namespace twinrun::repair {
namespace {

// For each model. Timing stops earlier once its interval is narrow.
constexpr double longest_timing_s = 2;
// An interval needs about this many turns, however slow the model is.
constexpr size_t fewest_timed_turns = 10;

}  // namespace

std::vector<std::string> curing_specs(const ComparisonRun& run, const std::string& spec) {
  std::vector<std::string> specs;
  for (const ProvedCause& cause : run.causes) {
    for (const Option& setting : cause.settings) specs.push_back(with_option(spec, setting));
  }
  return specs;
}

void add_speeds(FixResult& result, const ComparisonRun& run, const std::string& spec, const Sample& sample,
                const Settings& settings) {
  const ModelOnBackend& test = run.check_runs.front().test->side();
  const ModelOnBackend& reference = run.check_runs.front().reference->side();
  const auto leave_note = [&](const std::string& why) {
    result.notes.push_back(fmt::format("The speed on {} was not measured: {}", test.label, why));
  };
  if (!run.test_capabilities.keeps_process) return leave_note("it starts a program for each run.");
  std::vector<BenchCandidate> candidates = {{"faulty", test.model, spec}};
  std::map<std::string, CureSpeed> cures;
  const auto add = [&](const std::string& cure, const std::string& detail, const fs::path& model,
                       const std::string& on) {
    candidates.push_back({std::to_string(candidates.size()), model, on});
    cures[candidates.back().name] = {test.label, cure, detail};
  };
  add("repair", "the repaired model", result.output, spec);
  for (const std::string& other : curing_specs(run, spec))
    add("setting", "the faulty model on " + without_secrets(other), test.model, other);
  if (reference.graph && !run.precisions.same_model) add("original", "the original model", reference.model, spec);

  BenchOptions options{.inputs = {.samples = {sample.tensors}}, .time_limit_s = longest_timing_s, .settings = settings};
  BenchResult timed;
  try {
    std::vector<LoadedCandidate> loaded = load_candidates(candidates, options, timed);
    for (LoadedCandidate& each : loaded) each.samples = {sample.tensors};
    time_candidates(loaded, options);
    if (!loaded.empty() && loaded.front().measurements.blocks.size() < fewest_timed_turns) {
      options.iterations = fewest_timed_turns;
      options.warmup = 0;
      time_candidates(loaded, options);
    }
    summarize_candidates(loaded, timed);
    for (size_t i = 1; i < loaded.size() && loaded.front().candidate.name == "faulty"; ++i) {
      set_relative_speed(loaded[i], loaded.front());
      result.speeds.emplace_back(cures.at(loaded[i].candidate.name)).speed = *loaded[i].entry.speed;
    }
    if (std::ranges::any_of(loaded, [](const LoadedCandidate& each) { return each.entry.noisy; }))
      result.notes.push_back(fmt::format("The times on {} were noisy. twinrun bench times for longer.", test.label));
  } catch (const Error& error) {
    timed.failures.push_back(error.failure());
  }
  if (!timed.failures.empty()) leave_note(timed.failures.front().message);
}

}  // namespace twinrun::repair
