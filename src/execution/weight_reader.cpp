#include "execution/weight_reader.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/number_format.h"
#include "execution/flattened.h"
#include "graph/control_flow.h"
#include "graph/editing/layer_weights.h"
#include "metrics/weight_sums.h"
#include "model/format.h"

namespace twinrun {
namespace {

std::string text_in(const Tensor& bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.nbytes()}; }

std::vector<WeightedLayer> layers_from(const Tensors& reply) {
  static const std::map<std::string, WeightRole> roles = {
      {"product", WeightRole::product}, {"table", WeightRole::table}, {"gains", WeightRole::gains}};
  std::vector<WeightedLayer> layers;
  for (const Json& each :
       reply.empty() ? Json::array() : parse_json(text_in(at(reply, "layers")), "the list of weights")) {
    WeightedLayer& layer =
        layers.emplace_back(WeightedLayer{{each.at("name")}, each.at("description"), roles.at(each.at("role"))});
    if (each.contains("file")) layer.source = Source{layer.description, each.at("file"), each.at("line")};
    layer.shape = each.value("shape", Shape());
    if (layer.shape.size() != 2 || std::ranges::min(layer.shape) < 1) layer.shape.clear();
  }
  return layers;
}

// Of a format that spreads its levels over the largest magnitude in each block.
Tensor scales_of_blocks(const Tensor& values, size_t block_size, const NumberFormat& format) {
  const auto columns = static_cast<size_t>(values.shape()[1]);
  Tensor scales = Tensor::empty(DType::float32, {values.shape()[0], static_cast<int64_t>(columns / block_size)});
  block_peaks(values.values<float>(), block_size, scales.mutable_values<float>());
  const float share = std::ldexp(1.0F, 1 - format.bits);
  for (float& scale : scales.mutable_values<float>()) scale *= share;
  return scales;
}

std::optional<LayerWeights> weights_from(const Tensors& reply) {
  if (reply.empty()) return std::nullopt;
  const auto part = [&](const char* name) {
    return find(reply, name) != nullptr ? astype(at(reply, name), DType::float32) : Tensor();
  };
  LayerWeights weights{part("values"),      text_in(at(reply, "format")), part("scales"),
                       part("bias"),        part("bias_steps"),           part("fold_factors"),
                       part("fold_shifts"), part("input_factors"),        part("stored_order")};
  const Tensor block_size = part("block_size");
  const auto has_size = [](const Tensor& each, size_t size) { return each.size() == 0 || each.size() == size; };
  if (weights.values.shape().size() != 2 || weights.values.size() == 0 ||
      !(has_size(weights.scales, weights.rows()) || has_size(weights.scales, weights.values.size())) ||
      (block_size.size() > 0 &&
       !(item(block_size, 0) >= 1 && item(block_size, 0) <= static_cast<double>(weights.columns()) &&
         weights.columns() % static_cast<size_t>(item(block_size, 0)) == 0)) ||
      !has_size(weights.bias_steps, weights.bias.size()) || !has_size(weights.fold_factors, weights.rows()) ||
      weights.fold_shifts.size() != weights.fold_factors.size() || !has_size(weights.stored_order, weights.rows()) ||
      weights.columns() % std::max<size_t>(weights.input_factors.size(), 1) != 0)
    fail_runtime("the weights that the worker sent do not fit each other");
  if (const NumberFormat* format = find_number_format(weights.format); format != nullptr && block_size.size() > 0)
    weights.scales = scales_of_blocks(weights.values, static_cast<size_t>(item(block_size, 0)), *format);
  return weights;
}

}  // namespace

bool shows_weights(const ModelOnBackend& side) {
  const Capabilities capabilities = side.backend->capabilities();
  // A program that is not given {model} may run any other.
  if (side.graph) return capabilities.takes_onnx;
  return capabilities.lists_weights &&
         (!capabilities.loads_file || capabilities.trace_calls || is_own_format(side.model, capabilities));
}

WeightReader::WeightReader(Runner& runner, Tensors inputs, const Settings& settings)
    : runner_(&runner), side_(runner.side()), inputs_(std::move(inputs)) {
  if (!side_.graph) {
    if (const auto option = side_.backend->capabilities().needed_for_weights) own_runner_.emplace(side_.with(*option));
    layers_ = layers_from(this->runner().weights(inputs_, std::nullopt));
    return;
  }
  if (!side_.backend->capabilities().follows_graph) side_ = on_plain_runtime(side_, settings);
  if (std::ranges::any_of(side_.onnx().nodes(), graph::has_body)) side_ = flattened(side_, inputs_).side;
  nodes_ = graph::weighted_nodes(side_.onnx());
  for (const size_t node : nodes_) layers_.push_back(graph::weighted_layer(side_.onnx(), node));
}

std::optional<LayerWeights> WeightReader::read(size_t layer) {
  return side_.graph ? graph::weights_of(side_.onnx(), nodes_.at(layer))
                     : weights_from(runner().weights(inputs_, layer));
}

std::optional<LayerWeights> WeightReader::read(size_t layer, const WeightPart& part) {
  const std::array numbers = {part.first, part.end, part.step, part.columns};
  auto weights = weights_from(
      runner().weights(inputs_, layer, {{"twinrun.part", Tensor::copy_of(DType::uint64, {4}, numbers.data())}}));
  if (weights &&
      (weights->rows() != (part.end - part.first + part.step - 1) / part.step || weights->columns() != part.columns))
    fail_runtime("the worker sent another part of the weights than was asked for");
  return weights;
}

std::vector<Tensors> WeightReader::run_with(const std::map<size_t, LayerWeights>& others,
                                            const std::vector<Tensors>& inputs) {
  std::optional<Runner> changed;
  Tensors extras;
  if (side_.graph) {
    std::map<size_t, LayerWeights> by_node;
    for (const auto& [layer, weights] : others) by_node[nodes_.at(layer)] = weights;
    changed.emplace(others.empty() ? side_ : side_.with(graph::with_weights(side_.onnx(), by_node)));
  } else {
    for (const auto& [layer, weights] : others) {
      if (weights.values.size() > 0)
        extras.push_back({fmt::format("twinrun.weights.{}.values", layer), weights.values});
      if (weights.bias.size() > 0) extras.push_back({fmt::format("twinrun.weights.{}.bias", layer), weights.bias});
    }
  }
  std::vector<Tensors> outputs;
  for (const Tensors& each : inputs) {
    outputs.push_back((changed ? *changed : runner()).run_traced(each, extras, std::nullopt).outputs);
    for (NamedTensor& output : outputs.back()) output.tensor = copy(output.tensor);
  }
  return outputs;
}

}  // namespace twinrun
