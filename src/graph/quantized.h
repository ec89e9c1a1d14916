// Reads the scales and zero points of a model that is quantized already, in Q/DQ form or with integer operators.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// One scale and zero point for a whole tensor: a stored integer q stands for (q - zero_point) * scale.
struct Quantization {
  double scale = 1;
  double zero_point = 0;
  DType dtype = DType::uint8;

  // The range of real values that it can hold.
  double lowest() const;
  double highest() const;
  Tensor dequantize(const Tensor& integers) const;
  // Rounds and clips as QuantizeLinear does.
  Tensor quantize(const Tensor& reals) const;
};

// The input that holds the scale of the result, in a QuantizeLinear or an integer operator. The zero point follows it.
size_t written_scale_input(const Node& writer);

// How a QuantizeLinear node, or an integer operator such as QLinearConv, quantizes its result. Like the next two
// functions, it gives nothing if the parameters are computed at run time or differ between channels.
std::optional<Quantization> quantization_written_by(const Model& model, size_t node);
// How a DequantizeLinear node, or an integer operator, interprets one of its integer inputs.
std::optional<Quantization> quantization_read_by(const Model& model, size_t node, const std::string& tensor);
// The same for the first node that reads the tensor with such parameters.
std::optional<Quantization> quantization_of(const Model& model, const std::string& tensor);

// One quantization for each place along an axis, or a single one for the whole tensor.
struct ChannelQuantization {
  std::vector<Quantization> channels;
  int64_t axis = 0;
};
// Like quantization_written_by, but a QuantizeLinear may have a scale for each channel. It is empty if unknown.
ChannelQuantization channel_quantization_written_by(const Model& model, size_t node);

// The node that quantized the values in this tensor, if they have only been moved or dequantized since.
std::optional<size_t> quantizer_of(const Model& model, const std::string& tensor);

// The inputs of the node that may hold quantized weights.
std::vector<size_t> quantized_weight_inputs(const Node& node);
// Whether the node quantizes, dequantizes, or computes on quantized numbers.
bool uses_quantization(const Node& node);
// Whether the model quantizes activations, and all of them to 16 bits.
bool has_only_wide_activations(const Model& model);
// A convolution or a matrix product with stored weights, whether float or quantized.
bool applies_weights(const Model& model, size_t node);

}  // namespace twinrun::graph
