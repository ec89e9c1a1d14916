// Chooses how to search a comparison that mismatches, and puts the culprits into it.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/locate/repro.h"

namespace twinrun {

// Each culprit's reproducer is added to `repro`, unless that is null. Returns what is behind the culprits.
std::vector<Finding> find_culprits(ComparisonRun& run, ReproWriter* repro, const Settings& settings);

}  // namespace twinrun
