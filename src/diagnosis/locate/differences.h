#pragma once

#include "graph/cut.h"

namespace twinrun {

// How a node of the test model differs from the nodes of the reference model that do the same step: in its
// operator, an attribute or a weight. Empty if nothing can be seen.
std::vector<std::string> node_differences(const graph::Model& reference, const graph::NodeSet& step,
                                          const graph::Model& test, size_t node);

}  // namespace twinrun
