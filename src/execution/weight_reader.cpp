#include "execution/weight_reader.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/fail.h"
#include "execution/flattened.h"
#include "execution/weight_reply.h"
#include "graph/control_flow.h"
#include "graph/editing/layer_weights.h"
#include "model/format.h"

namespace twinrun {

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
