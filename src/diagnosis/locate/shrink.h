// Searches for the smallest set of nodes that fails. It sees only their indices and a predicate, and no model.
#pragma once

#include <functional>

#include "graph/cut.h"

namespace twinrun {

// Returns a subset of `nodes` that fails, and from which no node can be removed. A subset that is larger than
// policy::largest_culprit_group is not reduced that far. The result is empty if no subset fails, not even the whole.
// Finding one faulty node among n takes at most 2 log2(n) calls of `fails`.
graph::NodeSet shrink(graph::NodeSet nodes, const std::function<bool(const graph::NodeSet&)>& fails);

}  // namespace twinrun
