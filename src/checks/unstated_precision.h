// A server does not say how precisely it computes. Unless the user does, its error can be sized up and not judged.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Adds a yardstick for each precision to the run's checks.
void add_precision_trials(ComparisonRun& run);
// Once the pass has fed them, the outcome of `as_configured`. It names the finest precision that the error fits.
CheckOutcome name_fitting_precision(ComparisonRun& run);

}  // namespace twinrun
