// Times several loaded models in alternating blocks of runs, so that a drift in the machine's speed affects all of them
// equally.
#pragma once

#include "execution/runner.h"
#include "metrics/timing.h"
#include "twinrun/bench_result.h"

namespace twinrun {

struct TimedModel {
  Runner* runner = nullptr;
  Tensors inputs;
};

struct TimingOptions {
  size_t in_flight = 1;
  std::optional<size_t> iterations;
  std::optional<size_t> warmup;
  double time_limit_s = 10;  // For each model.
};

// The times that were measured for one model. In each round, every model runs one block of consecutive runs.
struct Measurements {
  double first_run_s = 0;
  std::vector<Timing> blocks;  // One for each round.
  // The cost of one run in each block: the block's median, or with several runs in flight its wall time divided by its
  // number of runs.
  std::vector<double> costs_s;
  std::optional<Failure> error;  // Set if the model failed, after which it was not timed further.

  std::vector<double> runs_s() const;
  double wall_s() const;
  Estimate median_s() const;
};

// Returns one entry for each model. Without a fixed number of iterations, it stops when all medians are precise enough
// or a model has used up the time limit.
std::vector<Measurements> time_interleaved(const std::vector<TimedModel>& models, const TimingOptions& options,
                                           const Progress& progress);

// How many times faster `other` is than `first`, as the median of their ratios in each round.
Estimate relative_speed(const Measurements& first, const Measurements& other);
// Whether the speed's confidence interval shows a real difference between the two models.
bool is_significant(const Estimate& speed);

}  // namespace twinrun
