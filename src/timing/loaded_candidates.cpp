#include "timing/loaded_candidates.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "metrics/bootstrap.h"
#include "sequence/token_model.h"
#include "timing/layer_costs.h"

namespace twinrun {
namespace {

ModelOnBackend timed_side(const BenchCandidate& candidate, const BenchOptions& options) {
  ModelOnBackend side = open_model(candidate.model, candidate.spec, false, options.settings).alone();
  if (!options.prompts.empty()) return for_tokens(side);
  if (options.in_flight == 1) return side;
  const Capabilities capabilities = side.backend->capabilities();
  if (!capabilities.runs_concurrently)
    fail_input("--in-flight is {}, and {} takes one run at a time. onnxruntime and openvino take more",
               options.in_flight, side.label);
  if (capabilities.streams_option.empty() || side.spec.option(capabilities.streams_option)) return side;
  return side.with({capabilities.streams_option, std::to_string(options.in_flight)});
}

void summarize_times(LoadedCandidate& loaded) {
  // A percentile is reported only if at least this many runs lie beyond it.
  constexpr double fewest_beyond = 5;
  // An entry is marked as noisy if the relative margin of its median is wider than this.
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

}  // namespace

double LoadedCandidate::batch() const {
  const Tensors& inputs = samples.front();
  return inputs.empty() || inputs.front().tensor.shape().size() < 2
             ? 1
             : static_cast<double>(inputs.front().tensor.shape()[0]);
}

void record_bench_failure(Failure failure, const std::string& name, BenchResult& result) {
  if (failure.kind == ErrorKind::input) throw Error(failure);
  failure.backend = name;
  result.failures.push_back(std::move(failure));
}

std::vector<LoadedCandidate> load_candidates(const std::vector<BenchCandidate>& candidates, const BenchOptions& options,
                                             BenchResult& result) {
  std::vector<ModelOnBackend> sides;
  for (const BenchCandidate& candidate : candidates) sides.push_back(timed_side(candidate, options));
  std::vector<LoadedCandidate> loaded;
  for (size_t i = 0; i < candidates.size(); ++i) {
    report_progress(options.settings.progress, "Loading", i, candidates.size());
    try {
      const auto start = std::chrono::steady_clock::now();
      const auto runner = std::make_shared<Runner>(sides[i], true);
      const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
      const OwnPrecision own = runner->own_precision();
      loaded.push_back({.candidate = candidates[i],
                        .runner = runner,
                        .entry = {.name = candidates[i].name,
                                  .backend = runner->report(),
                                  .quantized = own.quantized || is_integer(own.weights),
                                  .batch = candidates[i].batch,
                                  .threads = candidates[i].threads,
                                  .in_flight = options.in_flight,
                                  .load_ms = taken.count()}});
      loaded.back().entry.weights = own.quantized && !is_integer(own.weights) ? Precision::int8 : own.weights;
    } catch (const Error& error) {
      record_bench_failure(error.failure(), candidates[i].name, result);
    }
  }
  return loaded;
}

void assign_samples(std::vector<LoadedCandidate>& candidates, const BenchOptions& options, const Plan* plan,
                    BenchResult& result) {
  std::vector<Signature> signatures;
  for (const LoadedCandidate& each : candidates) {
    if (const auto signature = each.runner->signature()) signatures.push_back(*signature);
  }
  const std::vector<Tensors> samples = bench_samples(options, plan, signatures, result.notes);
  for (LoadedCandidate& each : candidates) {
    for (const Tensors& sample : samples)
      each.samples.push_back(each.candidate.batch ? with_batch(sample, each.runner->signature(), *each.candidate.batch)
                                                  : sample);
    std::vector<std::string> shapes;
    for (const NamedTensor& named : each.samples.front()) shapes.push_back(shape_text(named.tensor.shape()));
    each.entry.inputs = join(shapes, " ");
  }
}

void time_candidates(std::vector<LoadedCandidate>& candidates, const BenchOptions& options) {
  std::vector<TimedModel> models;
  for (const LoadedCandidate& each : candidates) models.push_back({each.runner.get(), each.samples.front()});
  const std::vector<Measurements> measurements = time_interleaved(
      models, {options.in_flight, options.iterations, options.warmup, options.time_limit_s}, options.settings.progress);
  for (size_t i = 0; i < measurements.size(); ++i) candidates[i].measurements = measurements[i];
}

void summarize_candidates(std::vector<LoadedCandidate>& candidates, BenchResult& result) {
  for (LoadedCandidate& each : candidates) {
    each.runner->close();
    if (each.measurements.error) record_bench_failure(*each.measurements.error, each.entry.name, result);
  }
  std::erase_if(candidates, [](const LoadedCandidate& each) { return each.measurements.error.has_value(); });
  std::ranges::for_each(candidates, summarize_times);
}

void set_relative_speed(LoadedCandidate& loaded, const LoadedCandidate& first) {
  const Estimate speed = relative_speed(first.measurements, loaded.measurements);
  const double factor = loaded.batch() / first.batch();
  loaded.entry.speed = {speed.value * factor, speed.low * factor, speed.high * factor};
  loaded.entry.differs = is_significant(*loaded.entry.speed);
}

void profile_layers(LoadedCandidate& loaded, BenchResult& result) {
  const ModelOnBackend& side = loaded.runner->side();
  if (!side.backend->capabilities().profiles)
    return result.notes.push_back(loaded.entry.name +
                                  " gives no time for each layer; onnxruntime, openvino and tensorrt do.");
  // The profile covers about one second of runs, within these bounds.
  constexpr double fewest_runs = 3;
  constexpr double most_runs = 100;
  const double runs_in_a_second = 1000 / loaded.entry.latency_ms.median.value;
  try {
    loaded.entry.layers = layer_costs(side, loaded.samples.front(),
                                      static_cast<size_t>(std::clamp(runs_in_a_second, fewest_runs, most_runs)));
  } catch (const Error& error) {
    record_bench_failure(error.failure(), loaded.entry.name, result);
  }
}

}  // namespace twinrun
