// Compares the attributes and weights of a node with those of the corresponding node in another model.
#pragma once

#include "graph/cut.h"

namespace twinrun {

// Says how a node of the test model differs from the last node in the reference's `step` that has the same operator.
// Each difference is a clause. There are none if the step has no such node.
std::vector<std::string> node_differences(const graph::Model& reference, const graph::NodeSet& step,
                                          const graph::Model& test, size_t node);

}  // namespace twinrun
