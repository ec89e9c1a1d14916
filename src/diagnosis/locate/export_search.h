// Finds where two ONNX models differ in what they compute, as after a faulty export or conversion.
#pragma once

#include "diagnosis/locate/finding.h"
#include "passes/check_run.h"

namespace twinrun {

// Finds the nodes of the test model that have no counterpart in the reference model. The check must have a failed
// sample.
Findings locate_in_export(const CheckRun& check_run, const Settings& settings);

}  // namespace twinrun
