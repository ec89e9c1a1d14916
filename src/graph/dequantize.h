// Reads constants as the real numbers that they stand for, in each of ONNX's ways to quantize them.
#pragma once

#include <optional>
#include <string>

#include "core/number_format.h"
#include "graph/model.h"

namespace twinrun::graph {

// Both tensors are float32, and have one shape.
struct Dequantized {
  Tensor values;
  std::string format;
  Tensor scales;  // Empty for floats.
};

// A constant, which may be computed by Cast, Transpose, Reshape, QuantizeLinear and DequantizeLinear nodes. This and
// the next two give nothing for any other form.
std::optional<Dequantized> dequantized(const Model& model, const std::string& tensor);

// Integers with these scales and zero points: one of each, or one for each place or block along the axis. `zero_points`
// may be empty.
struct Scaling {
  std::string scales;
  std::string zero_points;
  int64_t axis = 0;
  int64_t block_size = 0;
};
std::optional<Dequantized> dequantized(const Model& model, const std::string& integers, const Scaling& scaling);

// The format of the codes that a QuantizeLinear writes. Null if it is not known.
const NumberFormat* format_written_by(const Model& model, const Node& quantizer);

// Whether the operator keeps its weights in blocks of packed codes, as MatMulNBits does.
bool packs_weights(const Node& node);
// The name of the number format of such a node's weights.
std::string packed_format(const Model& model, const Node& node);
// Those weights, with a row for each output channel, or for each entry of a table.
std::optional<Dequantized> unpacked_weights(const Model& model, const Node& node);

int64_t integer_attribute(const Node& node, const std::string& name, int64_t otherwise);

}  // namespace twinrun::graph
