// What bench times: models, times back ends, times the sizes of the sweeps; and on what inputs.
#pragma once

#include "evaluation/dataset/plan.h"
#include "execution/runner.h"
#include "twinrun/bench.h"

namespace twinrun {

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

// The first few samples. The first of them is timed, and all serve to check that entries agree.
std::vector<Tensors> bench_samples(const BenchOptions& options, const Plan* plan,
                                   const std::vector<Signature>& signatures, std::vector<std::string>& notes);

// With its rows repeated or cut to that many, on each input whose first axis is free.
Tensors with_batch(const Tensors& inputs, const std::optional<Signature>& signature, size_t batch);

}  // namespace twinrun
