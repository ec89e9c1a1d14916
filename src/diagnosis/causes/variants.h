// Runs both sides on a changed copy of a sample that failed, to see whether the change cures the mismatch.
#pragma once

#include "passes/check_run.h"

namespace twinrun {

enum class VariantOutcome {
  right,
  wrong,
  refused,  // The test side cannot run it.
  unknown,  // The reference cannot run it, or its outputs show nothing.
};

// `test` stands in for the check's own test side, if it is given.
VariantOutcome try_variant(CheckRun& check_run, const FailedSample& failure, const Tensors& inputs,
                           Runner* test = nullptr);

}  // namespace twinrun
