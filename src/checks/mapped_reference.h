// A large reference computes on mapped weights, with other kernels than usual. That must never cause a mismatch.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Whether the run may fail only because the reference's weights are mapped, and the reference can be loaded otherwise.
bool may_fail_by_mapping(ComparisonRun& run);

}  // namespace twinrun
