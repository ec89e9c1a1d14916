// How coarsely the quantized weights of a model were rounded.
#pragma once

#include <set>

#include "graph/model.h"

namespace twinrun::graph {

// The size of the quantized constants that a node reads, in their own steps: that of the coarsest. Zero if it reads
// none. `shapes` are the model's shape_tensors().
double weight_in_steps(const Model& model, size_t node, const std::set<std::string>& shapes);
// The names of the packed formats and the 8-bit floats that the model stores weights in, its subgraphs included.
std::set<std::string> narrow_formats(const Model& model);

// Whether a kernel for integer weights may quantize what it reads, as MatMulNBits does at a high accuracy_level.
bool lets_kernels_round(const Model& model);

// Whether all quantized weights of `part` are among those of `whole`, byte for byte.
bool has_weights_of(const Model& part, const Model& whole);
// The same for the two branches of each If.
bool branches_share_weights(const Model& model);

// The first of the narrow formats that is not in the table of number formats. Empty if there is none.
std::string unknown_number_format(const Model& model);

}  // namespace twinrun::graph
