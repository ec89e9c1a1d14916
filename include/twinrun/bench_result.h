// What bench returns. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/score_result.h"

namespace twinrun {

struct Estimate {
  double value = 0;
  double low = 0;  // The 95% interval; NaN with too few measurements.
  double high = 0;

  // Half the interval, as a share of the value.
  double margin() const { return (high - low) / 2 / value; }
};

struct Latency {
  Estimate median;
  double mean = 0;
  std::optional<double> p90;  // Absent without enough runs.
  std::optional<double> p99;
};

struct LayerCost {
  std::string node;  // The node's name, as locate gives it. Empty for work that the runtime added.
  std::string description;
  double ms = 0;
};

// How fast a model writes after a prompt.
struct GenerationSpeed {
  size_t prompts = 0;
  size_t steps = 0;
  Estimate first_token_ms;  // From the prompt's tokens or features to the first new token.
  Estimate tokens_per_s;    // Of the tokens after the first.
};

// The measurements of one model on one back end, at one batch size and number of threads.
struct BenchEntry {
  std::string name;
  BackendReport backend;
  bool quantized = false;       // If so, the back end's precision describes only the layers that stay in float.
  std::string inputs;           // The shapes of the inputs, as text.
  std::optional<size_t> batch;  // Absent unless BenchOptions::batches set it.
  std::optional<size_t> threads;
  size_t in_flight = 1;
  double load_ms = 0;
  double first_run_ms = 0;
  Latency latency_ms;
  double runs_per_s = 0;
  double samples_per_s = 0;
  std::optional<uint64_t> peak_bytes;
  bool noisy = false;
  std::optional<Verdict> agreement;  // Whether the outputs match the first entry's. Absent if that was not checked.
  std::string disagreement;
  std::optional<Estimate> speed;  // Throughput relative to the first entry. Absent if their outputs disagree.
  bool differs = false;           // The speed differs significantly from the first entry's.
  std::vector<double> samples_ms;
  std::vector<LayerCost> layers;              // The slowest first.
  std::optional<GenerationSpeed> generation;  // Present with BenchOptions::prompts.
  Precision weights = Precision::fp32;        // The narrowest type in which the model stores weights.
};

struct BenchResult {
  std::optional<Verdict> verdict;  // Absent with one entry and no gate.
  std::vector<BenchEntry> results;
  std::vector<Gate> gates;
  std::vector<Failure> failures;
  std::vector<std::string> notes;
  Provenance provenance;
};

Document describe(const BenchResult& result);

}  // namespace twinrun
