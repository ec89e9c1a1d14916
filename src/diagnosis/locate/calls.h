// Between a PyTorch model and its ONNX export: which call became which nodes, and which the export gets wrong.
#pragma once

#include "comparison/check_run.h"
#include "diagnosis/locate/replay.h"

namespace twinrun {

// Whether the trial's reference can record its calls, and its test model is ONNX.
bool can_align_calls(const CheckRun& check_run);

// The first calls whose inputs the export has, and whose results it lacks. The trial has evidence.
Findings locate_in_calls(const CheckRun& check_run, const Settings& settings);

std::vector<Layer> call_layers(const CheckRun& check_run, const Tensors& inputs, const Settings& settings);

}  // namespace twinrun
