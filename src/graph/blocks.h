// Divides a model into blocks that run one after another, so that the weights of only one need be in memory.
#pragma once

#include "graph/cut.h"

namespace twinrun::graph {

// A block reads the model's inputs and the outputs of the blocks before it, and has at most `most_bytes` of weights
// unless one layer has more. An output of the model is an output of some block, or an input. There is at least one.
std::vector<Boundary> blocks_of(const Model& model, uint64_t most_bytes);

}  // namespace twinrun::graph
