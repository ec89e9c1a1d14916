// Tells the weights that are at fault from those that a converter has changed on purpose, by running the reference on
// them. A fault brings its outputs to the test side's. A factor that another layer undoes takes them further away.
#pragma once

#include <vector>

#include "layers/weights/inspection.h"

namespace twinrun {

struct WeightSides {
  WeightReader& reference;
  WeightReader& test;
  Runner& test_runner;
  const std::vector<Tensors>& samples;
  const std::vector<Pair>& outputs;
};

// Adds the faults, and the error that they leave, to the report. The likeliest of `differences` come first. Symptoms
// after `last_tried` are left be, unless they are never meant.
void blame_weights(WeightReport& report, const WeightSides& sides, const std::vector<WeightDifference>& differences,
                   WeightSymptom last_tried);

}  // namespace twinrun
