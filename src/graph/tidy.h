// Changes to a model that leave its results as they are.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// Gives every node a unique name: the one in Model::nodes(), with a suffix if an earlier node has it too.
Model with_named_nodes(const Model& model);

// Whether prepare_for_quantization() has to convert the model to a newer opset.
bool has_old_opset(const Model& model);

// Inlines local functions, raises the opset to at least 13, names all nodes, and folds each BatchNormalization into the
// Conv before it.
Model prepare_for_quantization(const Model& model);

}  // namespace twinrun::graph
