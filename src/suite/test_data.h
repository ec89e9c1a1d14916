// A model's own test_data_set folders, judged as ONNX's test runner judges them.
#pragma once

#include "execution/runner.h"

namespace twinrun {

struct DataSet {
  Tensors inputs;
  Tensors outputs;
};

// Under the model's names. Throws unless there is a file for each input and output.
DataSet read_data_set(const fs::path& folder, const graph::Model& model, const Settings& settings);

// `given`, else the data.json beside the data sets, else ONNX's defaults.
Tolerance tolerance_of(const fs::path& data_set, Tolerance given);

// What is wrong with the outputs; empty if nothing is. Integers must be equal.
std::string difference_from(const DataSet& expected, const Tensors& got, const Criteria& criteria, bool check_types);

}  // namespace twinrun
