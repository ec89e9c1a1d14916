// The search for the smallest set of nodes that fails. It knows nothing of models.
#pragma once

#include <functional>

#include "graph/cut.h"

namespace twinrun {

// Beyond this, a set that cannot be halved is not searched node by node: its error is drift, not a fusion.
inline constexpr size_t largest_group = 48;

// `nodes` is believed to fail. Returns a part that does, from which no node can be taken unless it is larger than
// largest_group; or nothing if no part fails, not even the whole. One faulty node costs at most 2 log2(n) calls.
graph::NodeSet shrink(graph::NodeSet nodes, const std::function<bool(const graph::NodeSet&)>& fails);

}  // namespace twinrun
