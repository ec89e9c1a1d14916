// What kind of work each ONNX operator does.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// It only moves elements about.
bool only_moves(const Node& node);
// Its results are elements of its inputs, so it rounds nothing.
bool is_exact(const Node& node);
// A convolution or a matrix product.
bool is_product(const Node& node);
bool is_random(const Node& node);
bool reads_shape_only(const Node& node);
// It takes floats and gives whole steps.
bool quantizes(const Node& node);
// It takes whole steps and gives whole steps, as QLinearConv does.
bool requantizes(const Node& node);
// Its kernels approximate a bounded function to a fixed number of decimal places.
bool has_absolute_error(const Node& node);
// The input decides a shape or a position, as Resize's scales do.
bool steers(const Node& node, size_t input);

}  // namespace twinrun::graph
