// Finds the calls of a PyTorch model that its ONNX export gets wrong.
#pragma once

#include "diagnosis/locate/finding.h"
#include "passes/check_run.h"

namespace twinrun {

// Whether the check's reference can record its calls, and its test model is ONNX.
bool can_align_calls(const CheckRun& check_run);
// The check must have a failed sample, and can_align_calls() must hold.
Findings locate_in_calls(const CheckRun& check_run, const Settings& settings);

}  // namespace twinrun
