// The steps of bench that work on loaded models: loading, timing, summarising and profiling.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "execution/runner.h"
#include "timing/entries.h"
#include "timing/timed_runs.h"
#include "twinrun/bench.h"

namespace twinrun {

// A candidate that is loaded, with its inputs, its measurements and its entry in the result.
struct LoadedCandidate {
  BenchCandidate candidate;
  std::shared_ptr<Runner> runner;
  std::vector<Tensors> samples;
  BenchEntry entry;
  Measurements measurements;

  // The batch size, which is the first axis of the first input, or 1 if that input has fewer than two axes.
  double batch() const;
};

// Adds a back end's failure to the result under the entry's name. An input error is thrown instead.
void record_bench_failure(Failure failure, const std::string& name, BenchResult& result);

// Loads the candidates one after the other, each in a new process, so that its load time and memory can be measured
// alone. A candidate that fails to load is left out.
std::vector<LoadedCandidate> load_candidates(const std::vector<BenchCandidate>& candidates, const BenchOptions& options,
                                             BenchResult& result);

// Gives every candidate the same samples, at its own batch size. `plan` is null if there is no configuration.
void assign_samples(std::vector<LoadedCandidate>& candidates, const BenchOptions& options, const Plan* plan,
                    BenchResult& result);

// Times the candidates on their first sample, and fills in their measurements.
void time_candidates(std::vector<LoadedCandidate>& candidates, const BenchOptions& options);

// Closes the runners, and fills in the entries from the measurements. A candidate that failed is removed.
void summarize_candidates(std::vector<LoadedCandidate>& candidates, BenchResult& result);

// Sets the entry's speed, in samples a second, relative to that of `first`.
void set_relative_speed(LoadedCandidate& loaded, const LoadedCandidate& first);

// Adds the time of each layer to the entry, or a note to the result if the back end has no profiler.
void profile_layers(LoadedCandidate& loaded, BenchResult& result);

}  // namespace twinrun
