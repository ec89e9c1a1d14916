// Quantizers change a layer on purpose and undo the change in the next one, as SmoothQuant and cross-layer equalisation
// do. Each of the two layers then differs from the original, and only both together are right.
#pragma once

#include "nodes/steps.h"

namespace twinrun {

// Where a failing step is followed by another that fails, judges the two again as one step. If that is right, it
// replaces them in `results`.
void merge_rescaled_layers(const StepTask& task, const Counterparts& counterparts, StepResults& results);

}  // namespace twinrun
