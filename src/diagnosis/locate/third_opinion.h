// Tells which side is wrong about a culprit, by asking ONNX's reference evaluator for a third opinion.
#pragma once

#include <future>

#include "diagnosis/locate/finding.h"

namespace twinrun {

// Runs the finding's replay on the evaluator, and records in the finding which side the result agrees with.
void ask_third_opinion(Finding& finding, const ModelOnBackend& reference, const ModelOnBackend& evaluator);

// The onnx-reference back end, with a short time limit and no model yet.
ModelOnBackend evaluator_side(const Settings& settings);
// Starts the evaluator's worker in the background, since Python takes a while to start. The worker then waits idle for
// ask_third_opinion. A failure to start can be ignored, because that function meets it again and reports it.
std::future<void> start_evaluator(const ModelOnBackend& evaluator, const graph::Model& model);

}  // namespace twinrun
