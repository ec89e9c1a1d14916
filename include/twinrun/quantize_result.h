// What quantize returns. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/bench_result.h"

namespace twinrun {

// One model that was tried.
struct QuantizeStep {
  std::vector<std::string> reverted;  // The nodes that are back in float.
  double value = 0;                   // `value` and `drop` are the metric and its drop, without the held-out samples.
  double drop = 0;
  double drop_on_all = 0;
  double latency_ms = 0;
};

// The precision that one layer was given, and why.
struct LayerLevel {
  std::string node;
  std::string description;
  Precision level = Precision::int8;
  std::string reason;          // "harm", "range" or "levels". Empty for a layer at the target precision.
  std::optional<double> harm;  // The outputs' relative error when only this layer is converted.
};

// The metric on one set of samples, before and after the conversion.
struct Outcome {
  size_t samples = 0;
  double before = 0;
  double after = 0;
  Estimate drop;
};

struct QuantizeResult {
  std::optional<Verdict> verdict;  // Absent without a gate.
  std::string output;              // Empty if no model was written.
  Precision precision = Precision::int8;
  BackendReport backend;
  std::string metric;
  std::string method;
  int weight_bits = 8;
  size_t calibration_samples = 0;
  std::vector<QuantizeStep> steps;
  std::vector<LayerLevel> layers;
  Outcome all;
  std::optional<Outcome> held_out;
  // The search had to use the held-out samples too, so `held_out` is no longer an independent figure.
  bool held_out_was_used = false;
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  double latency_ms_before = 0;
  double latency_ms_after = 0;
  std::optional<Estimate> speed;  // Relative to the float model. Absent if the gate does not hold.
  std::vector<Gate> gates;
  std::vector<std::string> notes;
  Provenance provenance;
  // If so, every drop is the metric's rise. That of perplexity is a share of the float model's.
  bool lower_is_better = false;
};

Document describe(const QuantizeResult& result);

}  // namespace twinrun
