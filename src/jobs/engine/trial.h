// One check in progress: two runners, the source of the noise, and the tally.
#pragma once

#include "jobs/engine/perturber.h"
#include "jobs/engine/tally.h"

namespace twinrun {

struct Trial {
  std::shared_ptr<Runner> reference;
  std::shared_ptr<Runner> test;
  std::shared_ptr<Perturber> perturber;
  Tally tally;
  std::optional<Failure> error;  // It takes no more samples after one.
};

// Runs every sample through every trial. A runner or a perturber that trials share runs once for each sample.
void run_trials(const std::vector<Trial*>& trials, const Samples& samples, const Progress& progress);

void report_progress(const Progress& progress, std::string_view step, size_t done = 0, size_t total = 0);

}  // namespace twinrun
