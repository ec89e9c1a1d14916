// From the options to a recipe and its dataset.
#pragma once

#include "evaluation/dataset/dataset.h"
#include "twinrun/eval.h"

namespace twinrun {

struct Plan {
  Recipe recipe;
  Dataset dataset;
  bool skip_bad = false;
  std::vector<fs::path> files;  // The configuration, the labels and the Python functions, for their hashes.
};

Plan make_plan(const DatasetOptions& options);

// Changes whenever a sample's file does.
std::string samples_stamp(const Plan& plan);

}  // namespace twinrun
