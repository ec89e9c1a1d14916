// Times several loaded models in turns, so that a drift of the machine hits all alike.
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
  double time_limit_s = 10;  // For each racer.
};

struct Measurements {
  double first_run_s = 0;
  std::vector<Timing> blocks;  // One in each round.
  // For each block: its median, or with several runs in flight its length over their number.
  std::vector<double> costs_s;
  std::optional<Failure> error;  // It left the race.

  std::vector<double> runs_s() const;
  double wall_s() const;
  Estimate median_s() const;
};

std::vector<Measurements> time_interleaved(const std::vector<TimedModel>& models, const TimingOptions& options,
                                           const Progress& progress);

// How many times as many runs a second the other makes, round by round.
Estimate relative_speed(const Measurements& first, const Measurements& other);
bool is_significant(const Estimate& speed);

}  // namespace twinrun
