// A quick measure of harm: how far a changed model's outputs are from the float model's, on a few samples.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "execution/runner.h"

namespace twinrun {

class OutputErrorMeter {
 public:
  OutputErrorMeter(ModelOnBackend side, std::vector<Tensors> inputs);
  // It takes as many of the first samples as fit into `input_bytes`, but at least 4 and at most 128.
  OutputErrorMeter(ModelOnBackend side, const Feeder& feeder, std::vector<size_t> samples, size_t input_bytes);

  // The relative error, averaged over the outputs. Another shape, or a new NaN, counts as 1.
  double error_of(const graph::Model& changed) const;

 private:
  ModelOnBackend side_;
  std::vector<Tensors> inputs_;
  std::vector<Tensors> outputs_;
};

}  // namespace twinrun
