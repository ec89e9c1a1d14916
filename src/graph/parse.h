// Makes a model from a graph that is written in ONNX's textual syntax.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// The text starts at the graph's inputs, as in "(float[2] x) => (float[2] y) { y = Neg(x) }". The opset is 14, which
// old runtimes read too.
Model parse_graph(const std::string& text);

}  // namespace twinrun::graph
