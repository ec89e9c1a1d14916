#include "graph/editing/layer_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "graph/dequantize.h"
#include "graph/editing/draft.h"

namespace twinrun::graph {
namespace {

constexpr size_t no_input = SIZE_MAX;

enum class RowsLie { first, last, by_trans_b, second, in_one };

// Which inputs of an operator hold what.
struct WeightInputs {
  RowsLie rows;
  size_t weights;
  size_t bias = no_input;
  size_t scales = no_input;
  size_t zero_points = no_input;
  size_t read_scale = no_input;  // Of its other operand. An integer bias is in steps of both scales.
};

const WeightInputs* weight_inputs(const Node& node) {
  using enum RowsLie;
  static const std::map<std::string, WeightInputs> table = {
      {"Conv", {first, 1, 2}},
      {"FusedConv", {first, 1, 2}},
      {"ConvTranspose", {second, 1, 2}},
      {"Gemm", {by_trans_b, 1, 2}},
      {"FusedGemm", {by_trans_b, 1, 2}},
      {"MatMul", {last, 1}},
      {"Attention", {last, 1, 2}},
      {"Gather", {first, 0}},
      {"LayerNormalization", {in_one, 1, 2}},
      {"ConvInteger", {first, 1, no_input, no_input, 3}},
      {"MatMulInteger", {last, 1, no_input, no_input, 3}},
      {"DynamicQuantizeMatMul", {last, 1, 4, 2, 3}},
      {"MatMulIntegerToFloat", {last, 1, 6, 3, 5}},
      {"QLinearConv", {first, 3, 8, 4, 5, 1}},
      {"QLinearMatMul", {last, 3, no_input, 4, 5}},
      {"QGemm", {by_trans_b, 3, 6, 4, 5, 1}},
      {"MatMulNBits", {first, 1, 5}},
      {"MatMulBnb4", {first, 1}},
      {"GatherBlockQuantized", {first, 0}},
  };
  const auto found = table.find(node.op);
  return found == table.end() || found->second.weights >= node.inputs.size() ? nullptr : &found->second;
}

std::string input_or_none(const Node& node, size_t place) {
  return place < node.inputs.size() ? node.inputs[place] : "";
}

// The axis of the stored weights along which the output channels lie.
size_t row_axis(const Node& node) {
  const RowsLie rows = weight_inputs(node)->rows;
  if (rows == RowsLie::by_trans_b) return integer_attribute(node, "transB", 0) != 0 ? 0 : 1;
  return rows == RowsLie::last || rows == RowsLie::second ? 1 : 0;
}

Tensor with_first_axes_swapped(const Tensor& tensor) {
  std::vector<size_t> axes(tensor.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.at(0), axes.at(1));
  return transpose(tensor, axes);
}

// The one node that reads this node's result, past those that only convert it.
std::optional<size_t> next_node(const Model& model, size_t node) {
  const std::vector<size_t>& readers = model.consumers(model.nodes()[node].outputs.front());
  if (readers.size() != 1) return std::nullopt;
  const std::string& op = model.nodes()[readers[0]].op;
  return op == "Cast" || op == "QuantizeLinear" || op == "DequantizeLinear" ? next_node(model, readers[0]) : readers[0];
}

std::optional<Operand> constant_operand(const Model& model, std::optional<size_t> node, const std::string& op) {
  for (size_t input = 0; node && model.nodes()[*node].op == op && input < 2; ++input) {
    if (model.is_constant(model.nodes()[*node].inputs.at(input))) return Operand{*node, input};
  }
  return std::nullopt;
}

std::string name_at(const Model& model, const Operand& operand) {
  return input_or_none(model.nodes()[operand.node], operand.input);
}

// An integer product leaves its scales to a Mul after it, by the product of the weights' scale and the input's.
std::string folded_scale_after(const Model& model, size_t node) {
  const auto scaling = next_node(model, node);
  for (size_t input = 0; scaling && model.nodes()[*scaling].op == "Mul" && input < 2; ++input) {
    if (const auto scale = constant_operand(model, model.producer(model.nodes()[*scaling].inputs.at(input)), "Mul"))
      return name_at(model, *scale);
  }
  return "";
}

// An input of the node itself, which may be left out, or else of an Add after it.
std::optional<Operand> bias_operand(const Model& model, size_t node) {
  const Node& layer = model.nodes()[node];
  const size_t place = weight_inputs(layer)->bias;
  if (!input_or_none(layer, place).empty()) return Operand{node, place};
  std::optional<size_t> next = next_node(model, node);
  if (next && layer.op.ends_with("Integer")) next = next_node(model, *next);
  if (const auto added = constant_operand(model, next, "Add"); added && !layer.op.starts_with("Gather")) return added;
  return place != no_input ? std::optional(Operand{node, place}) : std::nullopt;
}

std::optional<Dequantized> stored_weights(const Model& model, size_t node) {
  const Node& layer = model.nodes()[node];
  const WeightInputs& inputs = *weight_inputs(layer);
  const std::string& stored = layer.inputs[inputs.weights];
  if (packs_weights(layer)) return unpacked_weights(model, layer);
  if (inputs.zero_points != no_input) {
    const std::string scales =
        inputs.scales != no_input ? input_or_none(layer, inputs.scales) : folded_scale_after(model, node);
    if (scales.empty()) return std::nullopt;
    return dequantized(model, stored,
                       {scales, input_or_none(layer, inputs.zero_points), static_cast<int64_t>(row_axis(layer))});
  }
  // The rows of a table may be looked up as integers.
  const std::vector<size_t>& readers = model.consumers(layer.outputs.front());
  if (layer.op == "Gather" && !readers.empty() && model.nodes()[readers[0]].op == "DequantizeLinear") {
    const Node& reader = model.nodes()[readers[0]];
    return dequantized(model, stored, {reader.inputs.at(1), input_or_none(reader, 2), -1});
  }
  return dequantized(model, stored);
}

// One scale for each row, if that says all.
Tensor scales_by_row(const Tensor& scales) {
  const auto columns = static_cast<size_t>(scales.shape().at(1));
  for (size_t first = 0; first < scales.size(); first += columns) {
    const auto row = scales.values<float>().subspan(first, columns);
    if (std::ranges::adjacent_find(row, std::not_equal_to()) != row.end()) return scales;
  }
  return take(scales, 1, {0});
}

void add_bias(LayerWeights& weights, const Model& model, size_t node) {
  const auto operand = bias_operand(model, node);
  const auto bias = operand ? dequantized(model, name_at(model, *operand)) : std::nullopt;
  const Node& layer = model.nodes()[node];
  const size_t count = weight_inputs(layer)->rows == RowsLie::in_one ? weights.columns() : weights.rows();
  if (!bias || bias->values.size() != count) return;
  weights.bias = bias->values;
  weights.bias_steps = bias->scales;
  const auto read_scale = model.constant(input_or_none(layer, weight_inputs(layer)->read_scale));
  if (!read_scale || operand->node != node) return;
  if (read_scale->size() != 1 || weights.scales.size() != count) return void(weights.bias = {});
  weights.bias = copy(weights.bias);
  weights.bias_steps = copy(weights.scales);
  for (size_t row = 0; row < count; ++row)
    weights.bias.mutable_values<float>()[row] *= weights.bias_steps.mutable_values<float>()[row] *=
        static_cast<float>(item(*read_scale, 0));
}

void add_fold(LayerWeights& weights, const Model& model, size_t node) {
  constexpr double usual_epsilon = 1e-5;
  const auto next = next_node(model, node);
  if (!next || model.nodes()[*next].op != "BatchNormalization") return;
  const Node& norm = model.nodes()[*next];
  std::vector<std::vector<double>> parts;  // The scale, the bias, the mean and the variance.
  for (size_t input = 1; input <= 4; ++input) {
    const auto part = dequantized(model, input_or_none(norm, input));
    if (!part || part->values.size() != weights.rows()) return;
    parts.push_back(to_doubles(part->values));
  }
  const double epsilon =
      parse_double(norm.attributes.contains("epsilon") ? norm.attributes.at("epsilon") : "").value_or(usual_epsilon);
  for (size_t row = 0; row < weights.rows(); ++row) {
    parts[0][row] /= std::sqrt(parts[3][row] + epsilon);
    parts[1][row] -= parts[0][row] * parts[2][row];
  }
  weights.fold_factors = from_doubles(DType::float32, {std::ssize(parts[0])}, parts[0]);
  weights.fold_shifts = from_doubles(DType::float32, {std::ssize(parts[1])}, parts[1]);
}

// Whether the node computes just the product, with each output channel reading all that a row has.
bool is_plain_product(const Node& node) {
  const auto is_one = [&](const char* name) {
    return !node.attributes.contains(name) || parse_double(node.attributes.at(name)) == 1;
  };
  return is_one("alpha") && is_one("beta") && (node.op != "ConvTranspose" || is_one("group")) &&
         (node.op != "Gather" || integer_attribute(node, "axis", 0) == 0);
}

}  // namespace

NodeSet weighted_nodes(const Model& model) {
  NodeSet nodes = live_nodes(model);
  std::erase_if(nodes, [&](size_t index) {
    const Node& node = model.nodes()[index];
    const WeightInputs* inputs = weight_inputs(node);
    return inputs == nullptr || !model.is_constant(node.inputs[inputs->weights]) || !is_plain_product(node) ||
           model.stored_type(node.inputs[inputs->weights]) == "int64";
  });
  return nodes;
}

WeightedLayer weighted_layer(const Model& model, size_t node) {
  const Node& layer = model.nodes()[node];
  const WeightInputs& inputs = *weight_inputs(layer);
  WeightedLayer found{{layer.name},
                      layer.name + ": " + layer.op,
                      layer.op.starts_with("Gather")   ? WeightRole::table
                      : inputs.rows == RowsLie::in_one ? WeightRole::gains
                                                       : WeightRole::product};
  if (const auto maker = model.producer(layer.inputs[inputs.weights]);
      maker && model.nodes()[*maker].op == "DequantizeLinear")
    found.nodes.insert(found.nodes.begin(), model.nodes()[*maker].name);
  return found;
}

std::optional<LayerWeights> weights_of(const Model& model, size_t node) {
  const Node& layer = model.nodes()[node];
  const auto stored = stored_weights(model, node);
  const bool is_one_row = weight_inputs(layer)->rows == RowsLie::in_one;
  const size_t rank = stored ? stored->values.shape().size() : 0;
  if (!stored || stored->values.size() == 0 ||
      (!is_one_row && (rank < 2 || (rank > 2 && layer.op.find("Conv") == std::string::npos))))
    return std::nullopt;
  const auto as_rows = [&](Tensor tensor) {
    if (row_axis(layer) == 1) tensor = with_first_axes_swapped(tensor);
    const int64_t rows = is_one_row ? 1 : tensor.shape().front();
    return tensor.reshape({rows, static_cast<int64_t>(tensor.size()) / rows});
  };
  LayerWeights weights{as_rows(stored->values), stored->format};
  if (stored->scales.size() > 0) weights.scales = scales_by_row(as_rows(stored->scales));
  add_bias(weights, model, node);
  add_fold(weights, model, node);
  return weights;
}

Model with_weights(const Model& model, const std::map<size_t, LayerWeights>& others) {
  Draft draft(model);
  for (const auto& [node, other] : others) {
    const Node& layer = model.nodes()[node];
    const Operand place{node, weight_inputs(layer)->weights};
    const Port port = model.port(name_at(model, place));
    const auto bias = bias_operand(model, node);
    if (!port.dtype || !is_float(*port.dtype) || !port.axes || (other.bias.size() > 0 && !bias))
      fail_runtime("'{}' cannot be given other weights", layer.name);
    Shape shape;
    for (const Axis& axis : *port.axes) shape.push_back(axis.size);
    if (row_axis(layer) == 1) std::swap(shape.at(0), shape.at(1));
    if (other.values.size() > 0) {
      const Tensor values = other.values.reshape(shape);
      draft.set_input(
          place, draft.constant(astype(row_axis(layer) == 1 ? with_first_axes_swapped(values) : values, *port.dtype)));
    }
    if (other.bias.size() == 0) continue;
    const auto present = dequantized(model, name_at(model, *bias));
    draft.set_input(
        *bias, draft.constant(astype(present ? other.bias.reshape(present->values.shape()) : other.bias, *port.dtype)));
  }
  return draft.finish();
}

}  // namespace twinrun::graph
