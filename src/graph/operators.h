// What kind of work each ONNX operator does.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// The node only rearranges, selects or repeats elements.
bool only_rearranges(const Node& node);
// The node adds no rounding error, as when its results are elements of its inputs.
bool is_exact(const Node& node);
// A convolution or a matrix product.
bool is_matmul_or_conv(const Node& node);
// The node works on windows or positions of a picture.
bool is_spatial(const Node& node);
// The axes of the node's result may mean something else than those of its input.
bool changes_axes(const Node& node);
// The order of the node's inputs does not matter.
bool is_commutative(const Node& node);
bool is_random(const Node& node);
bool reads_shape_only(const Node& node);
// The node takes floats and quantizes them.
bool quantizes(const Node& node);
// The node takes quantized tensors and produces one, as QLinearConv does.
bool requantizes(const Node& node);
// Kernels approximate the node's function to a fixed absolute error, rather than a relative one.
bool has_absolute_error(const Node& node);
// The input is a parameter of the operator rather than data, as Resize's scales and Pow's exponent are. Rounding it
// could change a shape, a position or the function itself.
bool is_control_input(const Node& node, size_t input);

}  // namespace twinrun::graph
