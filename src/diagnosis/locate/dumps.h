// diff --layers: aligns two dumps of the tensors inside one run.
#pragma once

#include "twinrun/jobs.h"

namespace twinrun {

// The last tensor of each dump is taken as the output.
Comparison compare_dumps(const DiffOptions& options);

}  // namespace twinrun
