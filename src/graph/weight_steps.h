// How coarsely the quantized weights of a model were rounded.
#pragma once

#include <set>

#include "graph/model.h"

namespace twinrun::graph {

// The size of the quantized constants that a node reads, in their own steps: that of the coarsest. Zero if it reads
// none. `shapes` are the model's shape_tensors().
double weight_in_steps(const Model& model, size_t node, const std::set<std::string>& shapes);
// The name of a number format in the model whose rounding is not known, such as float8. Empty if there is none.
std::string unknown_number_format(const Model& model);

}  // namespace twinrun::graph
