// The metric "cosine", for outputs of any kind. docs/quantize.md defines it.
#pragma once

#include <map>
#include <vector>

#include "metrics/bootstrap.h"
#include "twinrun/tensor.h"

namespace twinrun {

// Similarity accumulates, for each sample, how close a changed model's outputs are to the float model's.
class Similarity {
 public:
  // Adds one run, whose batch held `samples`. `before` are the float model's outputs, and `after` the changed model's.
  void add(const std::vector<size_t>& samples, const Tensors& before, const Tensors& after);

  // The samples that were added, in ascending order, which is also the order of the scorer's weights.
  std::vector<size_t> samples() const;
  // False if every output of the float model is one constant, in all elements and all runs.
  bool is_informative() const { return is_informative_; }
  Scorer scorer() const;

 private:
  struct Sample {
    double similarity = 1;  // The lowest among the outputs.
    // The mean squared error of each output that is constant within the run, such as a scalar, where a cosine would say
    // nothing.
    std::map<size_t, double> errors;
  };

  std::map<size_t, Sample> samples_;
  std::vector<double> squares_;  // For each output, the sum over the runs of its mean square.
  std::vector<double> first_values_;
  size_t runs_ = 0;
  bool is_informative_ = false;
};

}  // namespace twinrun
