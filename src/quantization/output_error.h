// A quick estimate of the damage that a change to a model does, which needs no labels.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "execution/runner.h"

namespace twinrun {

// An OutputErrorMeter keeps the float model's outputs on a few samples, and measures how far a changed model's outputs
// are from them.
class OutputErrorMeter {
 public:
  OutputErrorMeter(ModelOnBackend side, std::vector<Tensors> inputs);
  // Uses as many of the first samples as fit into `input_bytes`, but at least 4 and at most as many as the feeder
  // allows.
  OutputErrorMeter(ModelOnBackend side, const Feeder& feeder, std::vector<size_t> samples, size_t input_bytes);

  // The root mean square of the outputs' relative L2 errors, each capped at 1. An output that changes its shape or
  // gains a NaN counts as 1.
  double error_of(const graph::Model& changed) const;

 private:
  ModelOnBackend side_;
  std::vector<Tensors> inputs_;
  std::vector<Tensors> outputs_;
};

}  // namespace twinrun
