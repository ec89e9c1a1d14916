// Lists what bench times, which is every combination of model, back end, batch size and thread count, and provides the
// inputs.
#pragma once

#include "evaluation/dataset/plan.h"
#include "execution/runner.h"
#include "twinrun/bench.h"

namespace twinrun {

// One combination to time. It becomes one entry of the result.
struct BenchCandidate {
  std::string name;
  fs::path model;
  std::string spec;
  std::optional<size_t> batch;
  std::optional<size_t> threads;
};

// Each model on each back end.
std::vector<BenchCandidate> list_candidates(const BenchOptions& options, const Plan* plan);
// Each candidate at each batch size and number of threads that the options ask for.
std::vector<BenchCandidate> with_sweeps(const std::vector<BenchCandidate>& pairs, const BenchOptions& options);

// Returns the first few samples. Only the first is timed; all are used to check that the entries agree.
std::vector<Tensors> bench_samples(const BenchOptions& options, const Plan* plan,
                                   const std::vector<Signature>& signatures, std::vector<std::string>& notes);

// Repeats or cuts the rows of each input whose first axis is dynamic, so that it has `batch` rows.
Tensors with_batch(const Tensors& inputs, const std::optional<Signature>& signature, size_t batch);

}  // namespace twinrun
