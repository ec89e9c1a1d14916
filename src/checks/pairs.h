// Sets up the comparison of one pair: its facts, its plan, and the checks that a pass feeds.
#pragma once

#include "checks/comparison_run.h"
#include "passes/saved_pass.h"

namespace twinrun {

// If a side could not be loaded, the run has that error and no checks to feed.
ComparisonRun begin_run(const PendingSide& reference, const PendingSide& test, Pass& pass,
                        const CompareOptions& options, bool covers_files);
ComparisonRun begin_run(const SavedPass& pass, const CompareOptions& options);

// The run that a proof is about: the most precise one, unless only the runtime's own choice is below fp32.
CheckRun& proved_run(ComparisonRun& run);
// Adds the check that measures the yardstick for that run. `perturber` is that of the reference itself.
CheckRun& add_yardstick(ComparisonRun& run, std::shared_ptr<Perturber> perturber);

}  // namespace twinrun
