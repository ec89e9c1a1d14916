// Holds all weights of a test side to the reference's. docs/weights.md gives the method.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "execution/weight_reader.h"
#include "layers/report.h"
#include "layers/weights/difference.h"

namespace twinrun {

struct WeightTask {
  Runner& reference;
  Runner& test;
  std::vector<Tensors> samples;
  std::vector<Pair> outputs;
  WeightRounding rounding;
  // Differences up to this one are put to the test. With rows_of_table only tables are read, and nothing is run.
  WeightSymptom last_tried = WeightSymptom::column_factors;
  const Settings& settings;
};

struct WeightReport {
  size_t layers = 0;     // Of the test side, that have weights.
  size_t paired = 0;     // Those that were held to the reference's.
  size_t differing = 0;  // Those of them that are off by more than their rounding, whether that is a fault or not.
  std::set<std::string> formats;
  std::vector<LayerFault> faults;  // Those that cost the outputs most come first.
  // The relative error that is left in the outputs when the reference has those faults too. No other fault costs more.
  double error_left = INFINITY;
};

WeightReport inspect_weights(const WeightTask& task);

}  // namespace twinrun
