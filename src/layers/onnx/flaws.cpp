#include "layers/onnx/flaws.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "graph/quantized.h"
#include "layers/symptoms.h"

namespace twinrun {
namespace {

// The scale with which a DequantizeLinear makes this tensor, or the first of them.
std::optional<double> first_scale_of(const graph::Model& model, const std::string& tensor) {
  const auto maker = model.producer(tensor);
  if (!maker || model.nodes()[*maker].op != "DequantizeLinear") return std::nullopt;
  const auto scale = model.constant(model.nodes()[*maker].inputs.at(1));
  return scale && scale->size() > 0 ? std::optional(item(*scale, 0)) : std::nullopt;
}

// An integer kernel adds the stored bias to its sums as it is, whatever scale the file gives it.
std::string bias_scale_disagreement(const graph::Model& model, const graph::NodeSet& nodes) {
  for (const size_t index : nodes) {
    const graph::Node& layer = model.nodes()[index];
    if (!graph::applies_weights(model, index) || layer.inputs.size() != 3) continue;
    const auto input = first_scale_of(model, layer.inputs[0]);
    const auto weights = first_scale_of(model, layer.inputs[1]);
    const auto bias = first_scale_of(model, layer.inputs[2]);
    const double factor = input && weights && bias ? *bias / (*input * *weights) : 1;
    if (std::abs(factor - 1) > policy::bias_scale_slack)
      return fmt::format(
          "the bias scale of {} is {:.3g} times the product of its other scales, and integer kernels need "
          "the two to be equal",
          layer.name, factor);
  }
  return "";
}

// The layer has this bias, if it is one of int32.
std::optional<Tensor> integer_bias(const graph::Model& model, const graph::NodeSet& nodes) {
  for (const size_t index : nodes) {
    if (!graph::applies_weights(model, index)) continue;
    for (const std::string& read : model.nodes()[index].reads) {
      const auto maker = model.producer(read);
      const bool is_dequantized = maker && model.nodes()[*maker].op == "DequantizeLinear";
      auto bias = model.constant(is_dequantized ? model.nodes()[*maker].inputs.at(0) : read);
      if (bias && bias->dtype() == DType::int32) return bias;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string conversion_flaw(const graph::Model& model, const graph::NodeSet& nodes) {
  for (const size_t index : nodes) {
    const graph::Node& reader = model.nodes()[index];
    const auto writer =
        reader.op == "DequantizeLinear" ? graph::quantizer_of(model, reader.inputs.at(0)) : std::nullopt;
    const auto written = writer ? graph::quantization_written_by(model, *writer) : std::nullopt;
    const auto read = writer ? graph::quantization_read_by(model, index, reader.inputs[0]) : std::nullopt;
    if (!written || !read) continue;
    const std::string& name = model.nodes()[writer.value_or(0)].name;
    if (written->scale != read->scale)
      return fmt::format("the scale of {} is {:.3g} times that of {}, and the two must be equal", reader.name,
                         read->scale / written->scale, name);
    if (written->zero_point != read->zero_point)
      return fmt::format("the zero point of {} is {:g} and that of {} is {:g}, and the two must be equal", reader.name,
                         read->zero_point, name, written->zero_point);
  }
  return "";
}

std::string kernel_flaw(const graph::Model& model, const graph::NodeSet& nodes, const LayerPair& layer) {
  if (std::string text = bias_scale_disagreement(model, nodes); !text.empty()) return text;
  // Quantizers give a channel whose weights are nearly zero a tiny scale, and so a bias at the very end of int32.
  const auto bias = integer_bias(model, nodes);
  const Shape& shape = layer.expected.shape();
  const size_t axis = shape.size() > 3 ? 1 : shape.size() - 1;
  if (!bias || shape.empty() || std::cmp_not_equal(shape[axis], bias->size())) return "";
  const auto is_full = [&](size_t channel) {
    return std::abs(item(*bias, channel)) >= policy::fullest_int32_bias * std::numeric_limits<int32_t>::max();
  };
  return is_confined_to(layer, axis, is_full)
             ? "only channels whose bias nearly fills an int32 are wrong, so their sums overflow"
             : "";
}

std::optional<size_t> lacking_activation(const graph::Model& reference, const graph::Model& test,
                                         const JudgedLayer& layer) {
  if (layer.reference_nodes.empty()) return std::nullopt;
  const std::string& op = reference.nodes()[layer.reference_nodes.front()].op;
  const auto count_in = [&](const graph::Model& model, const graph::NodeSet& nodes) {
    return std::ranges::count_if(nodes, [&](size_t index) { return model.nodes()[index].op == op; });
  };
  const bool is_lacking =
      (op == "Relu" || op == "Clip") && count_in(test, layer.nodes) < count_in(reference, layer.reference_nodes);
  return is_lacking ? std::optional(layer.reference_nodes.front()) : std::nullopt;
}

}  // namespace twinrun
