// Finds the one pass of a runtime's optimiser that causes a mismatch.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/locate/finding.h"

namespace twinrun {

// If the run has the cause `optimizer`, and turning off a single pass cures it too, adds that pass to the cause. The
// search is much faster with the `culprits`, if they are known.
void name_faulty_pass(ComparisonRun& run, const std::vector<Finding>& culprits);

}  // namespace twinrun
