// A large reference computes on mapped weights, with other kernels than usual. That must never cause a mismatch.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

// Whether the run's worst sample fails only because the reference's weights are mapped.
bool fails_by_mapping(ComparisonRun& run);

}  // namespace twinrun
