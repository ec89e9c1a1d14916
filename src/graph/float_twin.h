// Makes a float model of one whose weights are packed, from the weights of the original.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// A copy in which each MatMulNBits is a MatMul with the one of `weights` that its own resembles most, whatever their
// scale. That is a guess, which the caller must prove by running the copy. Gives nothing if there is no such node, or
// if one resembles no weight.
std::optional<Model> float_twin(const Model& model, const Tensors& weights);

}  // namespace twinrun::graph
