#pragma once

#include "comparison/check_run.h"
#include "diagnosis/locate/replay.h"

namespace twinrun {

struct OneModel {
  ModelOnBackend reference;  // Both sides have the same ONNX model, and can run cuts of it.
  ModelOnBackend test;
  std::shared_ptr<Perturber> perturber;
  std::vector<Tensors> samples;
  MatchRule rule;
  bool known_to_fail = false;          // These two sides have been seen to differ on these samples.
  std::vector<FailedSample> measured;  // Samples on which the noise of this model is known.
};

// Every independent group of nodes that the test side gets wrong, worst first.
Findings locate_in_runtime(const OneModel& task, const Settings& settings);

}  // namespace twinrun
