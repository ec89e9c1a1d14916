// Finds the calls of a PyTorch model that its ONNX export gets wrong.
#pragma once

#include "diagnosis/locate/finding.h"
#include "passes/check_run.h"

namespace twinrun {

// The check must have a failed sample, and can_align_calls() must hold.
Findings locate_in_calls(const CheckRun& check_run, const Settings& settings);

}  // namespace twinrun
