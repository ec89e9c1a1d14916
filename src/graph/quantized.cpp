#include "graph/quantized.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "graph/operators.h"

namespace twinrun::graph {
namespace {

// The scale is the input at this index, and the zero point the next one, which may be left out.
std::optional<Quantization> parameters_at(const Model& model, const Node& node, size_t index) {
  if (index >= node.inputs.size() || node.attributes.contains("output_dtype")) return std::nullopt;
  const auto scale = model.constant(node.inputs[index]);
  if (!scale || scale->size() != 1 || !is_float(scale->dtype()) || !(item(*scale, 0) > 0)) return std::nullopt;
  if (index + 1 == node.inputs.size() || node.inputs[index + 1].empty()) return Quantization{item(*scale, 0)};
  const auto zero = model.constant(node.inputs[index + 1]);
  if (!zero || zero->size() != 1 || is_float(zero->dtype()) || item_size(zero->dtype()) > 2) return std::nullopt;
  return Quantization{item(*scale, 0), item(*zero, 0), zero->dtype()};
}

// The lowest or the highest value of a small integer type, which from_doubles finds by clamping.
double extreme_of(DType dtype, double sign) { return item(from_doubles(dtype, {}, std::vector{sign * 1e9}), 0); }

}  // namespace

double Quantization::lowest() const { return (extreme_of(dtype, -1) - zero_point) * scale; }

double Quantization::highest() const { return (extreme_of(dtype, 1) - zero_point) * scale; }

Tensor Quantization::dequantize(const Tensor& integers) const {
  std::vector<double> values = to_doubles(integers);
  for (double& value : values) value = (value - zero_point) * scale;
  return from_doubles(DType::float32, integers.shape(), values);
}

Tensor Quantization::quantize(const Tensor& reals) const {
  std::vector<double> values = to_doubles(reals);
  for (double& value : values) value = std::nearbyint(value / scale) + zero_point;
  return from_doubles(dtype, reals.shape(), values);
}

size_t written_scale_input(const Node& writer) {
  // Most integer operators list each input with its scale and zero point, and then those of the result.
  const std::map<std::string, size_t> exceptions = {
      {"QuantizeLinear", 1}, {"QLinearConcat", 0}, {"QGemm", 7}, {"QLinearWhere", 7}};
  return exceptions.contains(writer.op) ? exceptions.at(writer.op) : writer.inputs.size() > 6 ? 6 : 3;
}

std::optional<Quantization> quantization_written_by(const Model& model, size_t node) {
  const Node& writer = model.nodes()[node];
  if (writer.op != "QuantizeLinear" && !requantizes(writer)) return std::nullopt;
  return parameters_at(model, writer, written_scale_input(writer));
}

ChannelQuantization channel_quantization_written_by(const Model& model, size_t node) {
  if (const auto whole = quantization_written_by(model, node)) return {{*whole}};
  const Node& writer = model.nodes()[node];
  if (writer.op != "QuantizeLinear" || writer.inputs.size() < 3) return {};
  const auto scales = model.constant(writer.inputs[1]);
  const auto zeros = model.constant(writer.inputs[2]);
  if (!scales || !zeros || scales->shape().size() != 1 || zeros->size() != scales->size() || is_float(zeros->dtype()))
    return {};
  ChannelQuantization found{.axis = writer.attributes.contains("axis") ? std::stoll(writer.attributes.at("axis")) : 1};
  for (size_t i = 0; i < scales->size(); ++i)
    found.channels.push_back({std::abs(item(*scales, i)), item(*zeros, i), zeros->dtype()});
  return found;
}

std::optional<Quantization> quantization_read_by(const Model& model, size_t node, const std::string& tensor) {
  const Node& reader = model.nodes()[node];
  if (reader.op != "DequantizeLinear" && !requantizes(reader)) return std::nullopt;
  const auto place = std::ranges::find(reader.inputs, tensor);
  return parameters_at(model, reader, static_cast<size_t>(place - reader.inputs.begin()) + 1);
}

std::optional<Quantization> quantization_of(const Model& model, const std::string& tensor) {
  for (const size_t reader : model.consumers(tensor)) {
    if (auto found = quantization_read_by(model, reader, tensor)) return found;
  }
  return std::nullopt;
}

std::optional<size_t> quantizer_of(const Model& model, const std::string& tensor) {
  for (auto index = model.producer(tensor); index;) {
    const Node& node = model.nodes()[*index];
    if (node.op == "QuantizeLinear" || requantizes(node)) return index;
    const bool keeps_values = node.op == "DequantizeLinear" || node.op == "Cast" || node.op == "MaxPool" ||
                              (only_rearranges(node) && node.op != "Concat" && node.op != "Pad");
    index = keeps_values ? model.producer(node.inputs.at(0)) : std::nullopt;
  }
  return std::nullopt;
}

std::vector<size_t> quantized_weight_inputs(const Node& node) {
  static const std::map<std::string, std::vector<size_t>> table = {{"DequantizeLinear", {0}},
                                                                   {"QLinearConv", {3}},
                                                                   {"QLinearConvTranspose", {3}},
                                                                   {"QLinearMatMul", {0, 3}},
                                                                   {"QGemm", {3}},
                                                                   {"QLinearAdd", {0, 3}},
                                                                   {"QLinearMul", {0, 3}},
                                                                   {"ConvInteger", {1}},
                                                                   {"MatMulInteger", {1}},
                                                                   {"MatMulIntegerToFloat", {1}},
                                                                   {"DynamicQuantizeMatMul", {1}},
                                                                   {"DynamicQuantizeLSTM", {1, 2}},
                                                                   {"MatMulNBits", {1}},
                                                                   {"MatMulBnb4", {1}},
                                                                   {"QAttention", {1}},
                                                                   {"QEmbedLayerNormalization", {2, 3, 4, 5, 6}},
                                                                   {"GatherBlockQuantized", {0}}};
  const auto found = table.find(node.op);
  return found == table.end() ? std::vector<size_t>() : found->second;
}

bool uses_quantization(const Node& node) {
  return quantizes(node) || requantizes(node) || !quantized_weight_inputs(node).empty();
}

bool has_only_wide_activations(const Model& model) {
  bool has_any = false;
  for (size_t index = 0; index < model.nodes().size(); ++index) {
    const Node& node = model.nodes()[index];
    if (node.constant || (!quantizes(node) && !requantizes(node))) continue;
    const auto written = quantization_written_by(model, index);
    if (!written || item_size(written->dtype) != 2) return false;
    has_any = true;
  }
  return has_any;
}

bool applies_weights(const Model& model, size_t node) {
  const Node& layer = model.nodes()[node];
  const bool multiplies = is_matmul_or_conv(layer) || layer.op == "QGemm" ||
                          layer.op.find("MatMul") != std::string::npos || layer.op.find("Conv") != std::string::npos;
  const size_t weight = requantizes(layer) ? 3 : 1;
  return multiplies && !layer.constant && weight < layer.inputs.size() && model.is_constant(layer.inputs[weight]);
}

}  // namespace twinrun::graph
