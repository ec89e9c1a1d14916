// The check `weights`, which holds the stored weights to the reference's. docs/weights.md gives the method.
#pragma once

#include <vector>

#include "checks/comparison_run.h"

namespace twinrun {

bool can_check_weights(const ModelOnBackend& reference, const ModelOnBackend& test);

// The proofs must have been tried, and the runners must still be open. What it finds goes into `run.weights`.
CheckOutcome check_weights(ComparisonRun& run, Pass& pass, const Settings& settings);

// The faults that the checks `nodes` and `weights` have found, each once. They point into `run`.
std::vector<const LayerFault*> layer_faults(const ComparisonRun& run);

}  // namespace twinrun
