// A copy of a quantized model whose weights are stored in another way.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// A copy that means the same, with int8 weights stored as uint8. Kernels for uint8 times uint8 never saturate. It
// changes the weights of integer operators on uint8 inputs, and with `in_qdq` also those that DequantizeLinear reads.
Model with_unsigned_weights(const Model& model, bool in_qdq);

}  // namespace twinrun::graph
