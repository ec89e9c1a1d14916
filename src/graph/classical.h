// Converted scikit-learn, LightGBM and XGBoost models: their maps of probabilities, their string labels and their
// trees.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// The model with outputs that a Tensor can hold, or nothing if none had to change. A ZipMap's output becomes a matrix
// whose columns are in the order of the labels, and each string label becomes its label_code().
std::optional<Model> with_numeric_outputs(const Model& model);

// 48 bits of the label's SHA-256, so that a double holds them exactly. python/twinrun/workers/wire.py has the same.
int64_t label_code(std::string_view label);
// Every string that the model can put out as a label.
std::vector<std::string> string_labels(const Model& model);

// The keys of the map that this output was, as text. Empty if it was none.
std::string map_keys(const Model& model, const std::string& output);
// Whether with_numeric_outputs() added this node to make codes of labels.
bool is_label_mapper(const Node& node);

bool is_tree_ensemble(const Node& node);
// The thresholds that a tree ensemble compares each feature with, by the feature's column.
std::map<size_t, std::vector<double>> tree_thresholds(const Model& model, size_t node);

}  // namespace twinrun::graph
