// Runs the samples through the checks.
#pragma once

#include "comparison/check_accumulator.h"
#include "verdict/perturber.h"

namespace twinrun {

// One check in progress: its two loaded models, the source of its noise, and its results so far.
struct CheckRun {
  std::shared_ptr<Runner> reference;
  std::shared_ptr<Runner> test;
  std::shared_ptr<Perturber> perturber;
  CheckAccumulator accumulator;
  std::optional<Failure> error;  // A runtime's failure. The check gets no more samples after it.
};

// A runner or a perturber that several checks share is run only once for each sample. `watch` sees each sample too.
void run_checks(const std::vector<CheckRun*>& check_runs, const Samples& samples, const Progress& progress,
                const std::function<void(const Sample&)>& watch);

}  // namespace twinrun
