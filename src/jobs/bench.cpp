#include "twinrun/bench.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "quantization/mixed_precision.h"
#include "runtime/spec.h"
#include "timing/baseline.h"
#include "timing/entries.h"
#include "timing/layer_costs.h"
#include "timing/timed_runs.h"

namespace twinrun {
namespace {

struct LoadedCandidate {
  BenchCandidate candidate;
  std::shared_ptr<Runner> runner;
  std::vector<Tensors> samples;
  BenchEntry entry;
  Measurements measurements;

  // The first axis of the first input.
  double batch() const {
    const Tensors& inputs = samples.front();
    return inputs.empty() || inputs.front().tensor.shape().size() < 2
               ? 1
               : static_cast<double>(inputs.front().tensor.shape()[0]);
  }
};

void keep_failure(Failure failure, const std::string& name, BenchResult& result) {
  if (failure.kind == ErrorKind::input) throw Error(failure);
  failure.backend = name;
  result.failures.push_back(std::move(failure));
}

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

ModelOnBackend timed_side(const BenchCandidate& candidate, const BenchOptions& options) {
  ModelOnBackend side = open_model(candidate.model, candidate.spec, false, options.settings).alone();
  if (options.in_flight == 1) return side;
  const Capabilities capabilities = side.backend->capabilities();
  if (!capabilities.runs_concurrently)
    fail_input("--in-flight is {}, and {} takes one run at a time. onnxruntime and openvino take more",
               options.in_flight, side.label);
  if (capabilities.streams_option.empty() || side.spec.option(capabilities.streams_option)) return side;
  return side.with({capabilities.streams_option, std::to_string(options.in_flight)});
}

// One after the other, each in a process of its own, so that its time and its memory are its own.
std::vector<LoadedCandidate> load_all(const std::vector<BenchCandidate>& candidates, const BenchOptions& options,
                                      BenchResult& result) {
  std::vector<ModelOnBackend> sides;
  for (const BenchCandidate& candidate : candidates) sides.push_back(timed_side(candidate, options));
  std::vector<LoadedCandidate> loaded_candidates;
  for (size_t i = 0; i < candidates.size(); ++i) {
    report_progress(options.settings.progress, "Loading", i, candidates.size());
    try {
      const auto start = std::chrono::steady_clock::now();
      const auto runner = std::make_shared<Runner>(sides[i], true);
      const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
      loaded_candidates.push_back({.candidate = candidates[i],
                                   .runner = runner,
                                   .entry = {.name = candidates[i].name,
                                             .backend = runner->report(),
                                             .quantized = runner->own_precision().quantized,
                                             .batch = candidates[i].batch,
                                             .threads = candidates[i].threads,
                                             .in_flight = options.in_flight,
                                             .load_ms = taken.count()}});
    } catch (const Error& error) {
      keep_failure(error.failure(), candidates[i].name, result);
    }
  }
  return loaded_candidates;
}

void give_samples(std::vector<LoadedCandidate>& loaded_candidates, const BenchOptions& options, const Plan* plan,
                  BenchResult& result) {
  std::vector<Signature> signatures;
  for (const LoadedCandidate& each : loaded_candidates) {
    if (const auto signature = each.runner->signature()) signatures.push_back(*signature);
  }
  const std::vector<Tensors> samples = bench_samples(options, plan, signatures, result.notes);
  for (LoadedCandidate& each : loaded_candidates) {
    for (const Tensors& sample : samples)
      each.samples.push_back(each.candidate.batch ? with_batch(sample, each.runner->signature(), *each.candidate.batch)
                                                  : sample);
    std::vector<std::string> shapes;
    for (const NamedTensor& named : each.samples.front()) shapes.push_back(shape_text(named.tensor.shape()));
    each.entry.inputs = join(shapes, " ");
  }
}

void summarize_times(LoadedCandidate& loaded) {
  // So many runs lie beyond a percentile before it is given.
  constexpr double fewest_beyond = 5;
  constexpr double widest_margin = 0.03;
  BenchEntry& entry = loaded.entry;
  const Measurements& measurements = loaded.measurements;
  entry.samples_ms = measurements.runs_s();
  for (double& time : entry.samples_ms) time *= 1000;
  std::vector<double> sorted = entry.samples_ms;
  std::ranges::sort(sorted);
  const auto runs = static_cast<double>(sorted.size());
  const auto percentile = [&](double percent) {
    return runs * (100 - percent) >= 100 * fewest_beyond ? std::optional(quantile(sorted, percent / 100))
                                                         : std::nullopt;
  };
  const Estimate median = measurements.median_s();
  entry.latency_ms = {{1000 * median.value, 1000 * median.low, 1000 * median.high},
                      std::reduce(sorted.begin(), sorted.end()) / runs,
                      percentile(90),
                      percentile(99)};
  entry.first_run_ms = 1000 * measurements.first_run_s;
  entry.runs_per_s = runs / measurements.wall_s();
  entry.samples_per_s = entry.runs_per_s * loaded.batch();
  entry.peak_bytes = measurements.blocks.back().peak_bytes;
  entry.noisy = !(median.margin() <= widest_margin);
}

std::string disagreement_of(const Comparison& comparison, const std::string& first) {
  const auto failed =
      std::ranges::find_if(comparison.checks, [](const Check& check) { return check.verdict != Verdict::match; });
  std::string text = fmt::format("{} against {}", to_string(comparison.verdict), first);
  if (failed != comparison.checks.end()) text += ". " + failed->reason;
  return comparison.causes.empty() ? text : text + ". " + comparison.causes.front().evidence;
}

// Against the first entry of the same batch size, as compare would.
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
  const Comparison comparison = compare(asked).comparisons.front();
  loaded.entry.agreement = comparison.verdict;
  if (comparison.error) keep_failure(*comparison.error, loaded.entry.name, result);
  if (comparison.verdict != Verdict::match) loaded.entry.disagreement = disagreement_of(comparison, first.entry.name);
  result.verdict = std::max(result.verdict.value_or(Verdict::match), comparison.verdict);
}

void rank(std::vector<LoadedCandidate>& loaded_candidates, const BenchOptions& options, BenchResult& result) {
  for (size_t i = 1; i < loaded_candidates.size(); ++i) {
    LoadedCandidate& each = loaded_candidates[i];
    const LoadedCandidate& first = *std::ranges::find(
        loaded_candidates, each.candidate.batch, [](const LoadedCandidate& other) { return other.candidate.batch; });
    report_progress(options.settings.progress, "Checking the answers", i, loaded_candidates.size());
    if (options.check && &first != &each) check_agreement(each, first, options, result);
    if (each.entry.agreement.value_or(Verdict::match) != Verdict::match) continue;
    const Estimate speed = relative_speed(loaded_candidates.front().measurements, each.measurements);
    const double factor = each.batch() / loaded_candidates.front().batch();
    each.entry.speed = {speed.value * factor, speed.low * factor, speed.high * factor};
    each.entry.differs = is_significant(*each.entry.speed);
  }
  const auto is_quantized = [](const LoadedCandidate& each) { return each.entry.quantized; };
  if (result.verdict == Verdict::mismatch && std::ranges::any_of(loaded_candidates, is_quantized))
    result.notes.emplace_back(
        "int8 is right only inside its calibrated ranges, which seeded inputs often leave. eval says what it costs on "
        "real data; --no-check then ranks it.");
  if (!options.check && loaded_candidates.size() > 1)
    result.notes.emplace_back("It was not checked that the entries give the same answers.");
}

void profile(LoadedCandidate& loaded, BenchResult& result) {
  const ModelOnBackend& side = loaded.runner->side();
  if (!side.backend->capabilities().profiles)
    return result.notes.push_back(loaded.entry.name + " gives no time for each layer; onnxruntime and openvino do.");
  const double runs_in_a_second = 1000 / loaded.entry.latency_ms.median.value;
  try {
    loaded.entry.layers =
        layer_costs(side, loaded.samples.front(), static_cast<size_t>(std::clamp(runs_in_a_second, 3.0, 100.0)));
  } catch (const Error& error) {
    keep_failure(error.failure(), loaded.entry.name, result);
  }
}

void time_candidates(std::vector<LoadedCandidate>& loaded_candidates, const BenchOptions& options,
                     BenchResult& result) {
  std::vector<TimedModel> models;
  for (const LoadedCandidate& each : loaded_candidates) models.push_back({each.runner.get(), each.samples.front()});
  const std::vector<Measurements> measurements = time_interleaved(
      models, {options.in_flight, options.iterations, options.warmup, options.time_limit_s}, options.settings.progress);
  for (size_t i = 0; i < measurements.size(); ++i) {
    loaded_candidates[i].measurements = measurements[i];
    loaded_candidates[i].runner->close();
    if (measurements[i].error) keep_failure(*measurements[i].error, loaded_candidates[i].entry.name, result);
  }
  std::erase_if(loaded_candidates, [](const LoadedCandidate& each) { return each.measurements.error.has_value(); });
}

}  // namespace

BenchResult bench(const BenchOptions& options) {
  if (options.iterations == 0 || options.in_flight == 0 || std::ranges::count(options.batches, 0) > 0)
    fail_input("iterations, runs in flight and batch sizes are 1 or more");
  if (options.max_slowdown && options.baseline.empty())
    fail_input("--max-slowdown needs an earlier result to hold against. Give --baseline");
  const auto baseline = options.baseline.empty() ? std::nullopt : std::optional(Baseline(options.baseline));
  const auto plan = options.config.empty() ? nullptr : std::make_unique<Plan>(make_plan({.config = options.config}));
  BenchResult result{.provenance = this_machine()};
  const Scratch scratch;
  std::vector<BenchCandidate> candidates = list_candidates(options, plan.get());
  if (has_level_files(options.levels)) add_converted_candidates(candidates, options, scratch.path(), result.notes);
  std::vector<LoadedCandidate> loaded_candidates = load_all(with_sweeps(candidates, options), options, result);
  if (loaded_candidates.empty()) throw Error(result.failures.front());
  give_samples(loaded_candidates, options, plan.get(), result);
  std::vector<fs::path> files = {options.config, options.levels.statistics, options.levels.levels};
  for (const LoadedCandidate& each : loaded_candidates) {
    if (baseline) baseline->require(each.entry);
    if (each.candidate.model.parent_path() != scratch.path())
      std::ranges::copy(each.runner->side().files(), std::back_inserter(files));
  }
  result.provenance.files = hash_files(files);
  result.provenance.seed = options.settings.seed;

  time_candidates(loaded_candidates, options, result);
  if (loaded_candidates.empty()) throw Error(result.failures.front());
  std::ranges::for_each(loaded_candidates, summarize_times);
  rank(loaded_candidates, options, result);
  for (LoadedCandidate& each : loaded_candidates) {
    if (options.profile) profile(each, result);
    result.results.push_back(std::move(each.entry));
  }
  if (baseline) baseline->judge(result, options.max_slowdown.value_or(0.1));
  if (!result.failures.empty()) result.verdict = std::max(result.verdict.value_or(Verdict::match), Verdict::error);
  return result;
}

}  // namespace twinrun
