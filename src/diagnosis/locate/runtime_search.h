// Finds the nodes of one ONNX model that the test side's runtime computes differently from the reference's.
#pragma once

#include "diagnosis/locate/finding.h"
#include "passes/check_run.h"

namespace twinrun {

// What the search works on. Both sides have the same ONNX model, and can run cuts of it.
struct RuntimeSearchTask {
  ModelOnBackend reference;
  ModelOnBackend test;
  std::shared_ptr<Perturber> perturber;  // For the noise of the whole model's outputs.
  std::vector<Tensors> samples;
  MatchRule rule;
  bool known_to_fail = false;          // These two sides have been seen to differ on these samples.
  std::vector<FailedSample> measured;  // Samples on which the noise of this model is known.
};

// Finds every independent group of nodes that the test side gets wrong, worst first.
Findings locate_in_runtime(const RuntimeSearchTask& task, const Settings& settings);

}  // namespace twinrun
