// Gives a converted model other weights, scales and zero points, in the form and the types that it has already.
#pragma once

#include "graph/editing/draft.h"
#include "graph/quantized.h"

namespace twinrun::graph {

// The input that holds the weights of a node for which applies_weights() holds.
size_t weight_input(const Node& layer);

// Makes a constant operand stand for these real values, whether it is stored as floats or quantized. Returns false,
// and changes nothing, if it does already, or if it has another shape or an unknown form.
bool restore_constant(Draft& draft, Operand operand, const Tensor& values);

// The same for the weights and the bias of a layer, since an integer bias depends on the scale of the weights. The
// weights of a matrix product are given as MatMul takes them. Returns what was changed: "weights", "bias" or both.
std::vector<std::string> restore_layer(Draft& draft, size_t layer, const Tensor& weights,
                                       const std::optional<Tensor>& bias);

// The node that quantizes a tensor gets these parameters. So do all that read it, or quantize its values again after
// moving them, and the biases that depend on its scale follow. Returns false if nothing had to change.
bool set_quantization(Draft& draft, size_t quantizer, const Quantization& wanted);

// The parameters that cover this range. They are symmetric if the present ones are.
Quantization covering(Quantization present, double low, double high);

}  // namespace twinrun::graph
