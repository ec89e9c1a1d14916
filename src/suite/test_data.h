// Reads a model's test_data_set folders, and judges outputs against them as ONNX's test runner does.
#pragma once

#include "execution/runner.h"

namespace twinrun {

struct DataSet {
  Tensors inputs;
  Tensors outputs;
};

// The tensors get the model's input and output names. Throws unless there is a file for each input and output.
DataSet read_data_set(const fs::path& folder, const graph::Model& model, const Settings& settings);

// Takes atol and rtol each from `given`, else from the data.json beside the data sets, else from ONNX's defaults.
Tolerance tolerance_of(const fs::path& data_set, Tolerance given);

// Describes the first output that differs, or returns an empty string. Integer outputs must be exactly equal.
std::string difference_from(const DataSet& expected, const Tensors& got, const Criteria& criteria, bool check_types);

}  // namespace twinrun
