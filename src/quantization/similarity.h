// The metric "cosine", for outputs of any kind. docs/quantize.md defines it.
#pragma once

#include <map>
#include <vector>

#include "metrics/bootstrap.h"
#include "twinrun/tensor.h"

namespace twinrun {

class Similarity {
 public:
  // The outputs of one run, which held those samples.
  void add(const std::vector<size_t>& samples, const Tensors& before, const Tensors& after);

  // Ascending, as the scorer has them.
  std::vector<size_t> samples() const;
  // False if no float model's output ever changes, within a run or between runs.
  bool is_informative() const { return is_informative_; }
  Scorer scorer() const;

 private:
  struct Sample {
    double similarity = 1;
    // By output, the mean squared error of those that have no direction of their own.
    std::map<size_t, double> errors;
  };

  std::map<size_t, Sample> samples_;
  std::vector<double> squares_;  // By output, its mean square in each run, summed.
  std::vector<double> first_values_;
  size_t runs_ = 0;
  bool is_informative_ = false;
};

}  // namespace twinrun
