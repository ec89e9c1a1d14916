// Aligns a PyTorch model with its ONNX export, to tell which call became which nodes, and which the export gets wrong.
#pragma once

#include "comparison/check_run.h"
#include "diagnosis/locate/finding.h"

namespace twinrun {

// Whether the check's reference can record its calls, and its test model is ONNX.
bool can_align_calls(const CheckRun& check_run);

// Finds the first calls whose inputs the export has, and whose results it lacks. The check must have a failed sample.
Findings locate_in_calls(const CheckRun& check_run, const Settings& settings);

// Lists each call as a layer, with the nodes that it became.
std::vector<Layer> call_layers(const CheckRun& check_run, const Tensors& inputs, const Settings& settings);

}  // namespace twinrun
