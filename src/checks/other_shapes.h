// --vary-shapes: whether the test side is still right at other sizes of the dynamic axes.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Runs the first sample again, with each dynamic axis in turn twice as long. A size that was frozen at export shows
// there. Unless the user has asked for it, only a batch of 1 is doubled, and the check is listed only if it fails.
CheckOutcome check_other_shapes(ComparisonRun& run, const Samples& samples, bool is_asked, const Settings& settings);

}  // namespace twinrun
