#include "diagnosis/locate/linear_map.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arrays.h"
#include "core/text.h"
#include "execution/runner.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

double number_attribute(const graph::Node& node, const std::string& name, double otherwise) {
  return node.attributes.contains(name) ? parse_double(node.attributes.at(name)).value_or(otherwise) : otherwise;
}

// The gain and the bias of each output channel, while nodes are folded in.
class ChannelFolder {
 public:
  // `trailing_axes` is the number of axes after the channels' in the layer's result.
  ChannelFolder(const ModelOnBackend& side, size_t channels, size_t trailing_axes)
      : gains(channels, 1), bias(channels), side_(side), trailing_axes_(trailing_axes) {}

  // One value for each channel. With `broadcasts`, the constant's shape must put them on the channels' axis.
  std::optional<std::vector<double>> per_channel(const std::string& tensor, bool broadcasts) const {
    const auto value = constant_value(side_, tensor);
    if (!value) return std::nullopt;
    if (value->size() == 1) return std::vector(bias.size(), item(*value, 0));
    const Shape& shape = value->shape();
    const bool fits = !broadcasts || (shape.size() > trailing_axes_ &&
                                      std::cmp_equal(shape[shape.size() - 1 - trailing_axes_], bias.size()));
    return value->size() == bias.size() && fits ? std::optional(to_doubles(*value)) : std::nullopt;
  }

  // Returns false if the node is not linear in each channel of `input`.
  bool fold(const graph::Node& node, const std::string& input) {
    if (node.op == "BatchNormalization") return fold_norm(node);
    const bool is_first = !node.inputs.empty() && node.inputs[0] == input;
    const bool is_linear = node.op == "Add" || node.op == "Mul" || (is_first && (node.op == "Sub" || node.op == "Div"));
    const auto operand = is_linear ? per_channel(node.inputs.at(is_first ? 1 : 0), true) : std::nullopt;
    for (size_t i = 0; operand && i < bias.size(); ++i) {
      const double value = (*operand)[i];
      if (node.op == "Add" || node.op == "Sub") bias[i] += node.op == "Add" ? value : -value;
      if (node.op == "Mul" || node.op == "Div") scale(i, node.op == "Mul" ? value : 1 / value);
    }
    return operand.has_value();
  }

  std::vector<double> gains;
  std::vector<double> bias;

 private:
  void scale(size_t channel, double factor) {
    gains[channel] *= factor;
    bias[channel] *= factor;
  }

  bool fold_norm(const graph::Node& norm) {
    std::vector<std::vector<double>> weights;  // The gain, the shift, the mean and the variance.
    for (size_t i = 1; i < norm.inputs.size(); ++i) {
      if (auto values = per_channel(norm.inputs[i], false)) weights.push_back(std::move(*values));
    }
    if (weights.size() != 4 || number_attribute(norm, "training_mode", 0) != 0) return false;
    for (size_t i = 0; i < bias.size(); ++i) {
      bias[i] -= weights[2][i];
      scale(i, weights[0][i] / std::sqrt(weights[3][i] + number_attribute(norm, "epsilon", 1e-5)));
      bias[i] += weights[1][i];
    }
    return true;
  }

  const ModelOnBackend& side_;
  size_t trailing_axes_;
};

// The layer's weight, with the output channels on the first axis.
std::optional<Tensor> weight_by_output(const ModelOnBackend& side, const graph::Node& node) {
  auto weight = node.inputs.size() > 1 ? constant_value(side, node.inputs[1]) : std::nullopt;
  if (!weight || !is_float(weight->dtype()) || weight->shape().size() < 2 || weight->size() == 0) return std::nullopt;
  if (node.op == "Conv" || number_attribute(node, "transB", 0) != 0) return weight;
  if (node.op == "ConvTranspose" ? number_attribute(node, "group", 1) != 1 : weight->shape().size() != 2)
    return std::nullopt;
  std::vector<size_t> axes(weight->shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[0], axes[1]);
  return transpose(*weight, axes);
}

}  // namespace

std::optional<Tensor> constant_value(const ModelOnBackend& side, const std::string& tensor) {
  const graph::Model& model = side.onnx();
  if (!model.is_constant(tensor)) return std::nullopt;
  if (auto stored = model.constant(tensor)) return stored;
  const graph::NodeSet nodes = graph::boundary_between(model, {}, {tensor}).nodes;
  const auto keeps_values = [&](size_t index) {
    return graph::only_rearranges(model.nodes()[index]) || model.nodes()[index].op == "Constant";
  };
  return std::ranges::all_of(nodes, keeps_values) ? computed_constant(side, tensor) : std::nullopt;
}

std::optional<Tensor> computed_constant(const ModelOnBackend& side, const std::string& tensor) {
  const graph::Model& model = side.onnx();
  const graph::NodeSet nodes = graph::boundary_between(model, {}, {tensor}).nodes;
  if (nodes.empty() || !side.can_cut() || !model.is_constant(tensor)) return model.constant(tensor);
  try {
    const Port port{.name = tensor, .dtype = model.port(tensor).dtype};
    return Runner(side.with(graph::cut(model, nodes, {}, {port}))).run({}).at(0).tensor;
  } catch (const Error&) {
    return std::nullopt;  // The constant is then not compared.
  }
}

std::optional<LinearMap> linear_map(const ModelOnBackend& side, size_t layer, const graph::NodeSet& followers) {
  const graph::Model& model = side.onnx();
  const graph::Node& node = model.nodes()[layer];
  const auto weight = graph::is_matmul_or_conv(node) ? weight_by_output(side, node) : std::nullopt;
  if (!weight) return std::nullopt;
  const AxisView view = axis_view(weight->shape(), 0);
  ChannelFolder folder(side, view.length, weight->shape().size() - 2);
  std::ranges::fill(folder.gains, number_attribute(node, "alpha", 1));
  if (node.inputs.size() > 2 && !node.inputs[2].empty()) {
    const auto bias = folder.per_channel(node.inputs[2], node.op == "Gemm");
    if (!bias) return std::nullopt;
    for (size_t i = 0; i < view.length; ++i) folder.bias[i] = (*bias)[i] * number_attribute(node, "beta", 1);
  }
  LinearMap map{.nodes = {layer}};
  for (const size_t next : followers) {
    const std::string& result = model.nodes()[map.nodes.back()].outputs.front();
    if (std::ranges::count(model.nodes()[next].inputs, result) == 0) continue;
    if (!folder.fold(model.nodes()[next], result)) break;
    map.nodes.push_back(next);
  }
  std::vector<double> values = to_doubles(*weight);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= folder.gains[i / view.inner];
  map.weight = from_doubles(weight->dtype(), weight->shape(), values);
  map.bias = folder.bias;
  return map;
}

}  // namespace twinrun
