#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// Isolating steps cuts each Q/DQ pair in two. But ONNX Runtime on x86 uses an integer kernel for int8 activations only
// after it has made a whole pair unsigned, and computes in floats otherwise. This completes the pairs on both sides of
// each cut, which changes no value. `isolated` is the result of isolated() for `whole`.
Model with_whole_pairs(const Model& isolated, const Model& whole);

}  // namespace twinrun::graph
