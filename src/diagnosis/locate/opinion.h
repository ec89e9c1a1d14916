#pragma once

#include <future>

#include "diagnosis/locate/replay.h"

namespace twinrun {

// Runs a culprit on ONNX's reference evaluator, and says which side that agrees with.
void ask_third_opinion(Finding& finding, const ModelOnBackend& reference, const ModelOnBackend& evaluator);

// onnx-reference, with a short time limit: it is slow, and its opinion is an extra.
ModelOnBackend evaluator_side(const Settings& settings);
// Python takes a while to start. This leaves an idle worker for ask_third_opinion, which reports any failure.
std::future<void> start_evaluator(const ModelOnBackend& evaluator, const graph::Model& model);

}  // namespace twinrun
