// Between a PyTorch model and its ONNX export: which call became which nodes, and which the export gets wrong.
#pragma once

#include "jobs/engine/trial.h"
#include "jobs/locate/replay.h"

namespace twinrun {

// Whether the trial's reference can record its calls, and its test model is ONNX.
bool can_align_calls(const Trial& trial);

// The first calls whose inputs the export has, and whose results it lacks. The trial has evidence.
Findings locate_in_calls(const Trial& trial, const Settings& settings);

std::vector<Layer> call_layers(const Trial& trial, const Tensors& inputs, const Settings& settings);

}  // namespace twinrun
