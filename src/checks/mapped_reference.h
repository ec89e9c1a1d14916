// A large reference is not run in the usual way. That must never cause a mismatch.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Whether the run may fail only because the reference's weights are mapped, and the reference can be loaded otherwise.
bool may_fail_by_mapping(ComparisonRun& run);

// Whether it may fail only because the reference has read all tokens in one pass. Some models, such as those whose RoPE
// follows the length, answer otherwise in steps.
bool may_fail_by_one_pass(ComparisonRun& run, Pass& pass);

}  // namespace twinrun
