// The check `weights`, which holds the stored weights to the reference's. docs/locate.md gives the method.
#pragma once

#include <vector>

#include "checks/comparison_run.h"

namespace twinrun {

bool can_check_weights(const ModelOnBackend& reference, const ModelOnBackend& test);

// The runners must stay open as long as it is used.
class WeightsCheck {
 public:
  WeightsCheck(ComparisonRun& run, Pass& pass, const Settings& settings)
      : run_(run), pass_(pass), settings_(settings) {}

  // The layers of this pass that have the same weights on both sides. There are none if the check is not planned.
  Anchors anchors_of(const SinglePass& single);

  // The proofs must have been tried. What it finds goes into the run's `weights`.
  CheckOutcome outcome();

 private:
  WeightInspection& inspection_of(const SinglePass& single);

  ComparisonRun& run_;
  Pass& pass_;
  const Settings& settings_;
  // Each branch of a merged decoder may have weights of its own, so there the sample's name is a part of the key.
  std::map<std::pair<const Runner*, std::string>, WeightInspection> inspections_;
};

// The faults that the checks `nodes` and `weights` have found, each once. They point into `run`.
std::vector<const LayerFault*> layer_faults(const ComparisonRun& run);

}  // namespace twinrun
