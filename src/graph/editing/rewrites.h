// Other ways to write an operator, which mean the same by ONNX's specification and use other kernels.
#pragma once

#include <span>

#include "graph/cut.h"
#include "graph/editing/draft.h"

namespace twinrun::graph {

struct Rewrite {
  std::vector<std::string_view> ops;  // Empty if it suits any operator.
  std::string_view text;              // Completes "Wrote the MaxPool ...".
  // Returns false if it does not suit this node. The draft must then be dropped.
  bool (*apply)(Draft& draft, size_t node);
};

// In the order in which they are worth trying: the smaller changes first.
std::span<const Rewrite> rewrite_table();

// The nodes compute in `wide` where they did in `narrow`, and pass their results to each other unrounded.
void widen(Draft& draft, const NodeSet& nodes, DType narrow, DType wide);

}  // namespace twinrun::graph
