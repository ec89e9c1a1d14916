// --vary-shapes: whether the test side is still right at other sizes of the dynamic axes.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

// Adds the check "other_shapes" to a comparison that matches: the first sample again, with each dynamic axis in turn
// twice as long. A size that was frozen at export shows there.
void check_other_shapes(ComparisonRun& run, const Samples& samples, const Settings& settings);

// The same for the batch axis alone, where seeded samples made it 1. The user did not ask for it, so the check is
// listed only if it fails, and a batch that the reference refuses is dropped.
void check_larger_batch(ComparisonRun& run, const Samples& samples, const Settings& settings);

}  // namespace twinrun
