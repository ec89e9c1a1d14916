// Resolves the dataset options into a configuration and the samples that it names.
#pragma once

#include "evaluation/dataset/dataset.h"
#include "twinrun/eval.h"

namespace twinrun {

// A Plan is a checked recipe together with its opened dataset.
struct Plan {
  Recipe recipe;
  Dataset dataset;
  bool skip_bad = false;
  std::vector<fs::path> files;  // The configuration, the labels and the Python functions, for their hashes.
};

Plan make_plan(const DatasetOptions& options);

// Returns a text that changes whenever a sample's file does.
std::string samples_stamp(const Plan& plan);

}  // namespace twinrun
