#include "execution/weight_reply.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/number_format.h"
#include "metrics/weight_sums.h"

namespace twinrun {
namespace {

std::string text_in(const Tensor& bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.nbytes()}; }

// Of a format that spreads its levels over the largest magnitude in each block.
Tensor scales_of_blocks(const Tensor& values, size_t block_size, const NumberFormat& format) {
  const auto columns = static_cast<size_t>(values.shape()[1]);
  Tensor scales = Tensor::empty(DType::float32, {values.shape()[0], static_cast<int64_t>(columns / block_size)});
  block_peaks(values.values<float>(), block_size, scales.mutable_values<float>());
  const float share = std::ldexp(1.0F, 1 - format.bits);
  for (float& scale : scales.mutable_values<float>()) scale *= share;
  return scales;
}

}  // namespace

std::vector<WeightedLayer> layers_from(const Tensors& reply) try {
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
} catch (const Json::exception& error) {
  fail_runtime("the worker's list of weights is not as the protocol has it: {}", error.what());
} catch (const std::out_of_range&) {
  fail_runtime("the worker's list of weights has a role that is not known");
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
  const auto divides_columns = [&](double size) {
    return size >= 1 && size <= static_cast<double>(weights.columns()) &&
           weights.columns() % static_cast<size_t>(size) == 0;
  };
  if (weights.values.shape().size() != 2 || weights.values.size() == 0 ||
      !(has_size(weights.scales, weights.rows()) || has_size(weights.scales, weights.values.size())) ||
      (block_size.size() > 0 && !divides_columns(item(block_size, 0))) ||
      !has_size(weights.bias_steps, weights.bias.size()) || !has_size(weights.fold_factors, weights.rows()) ||
      weights.fold_shifts.size() != weights.fold_factors.size() || !has_size(weights.stored_order, weights.rows()) ||
      weights.columns() % std::max<size_t>(weights.input_factors.size(), 1) != 0)
    fail_runtime("the weights that the worker sent do not fit each other");
  if (const NumberFormat* format = find_number_format(weights.format); format != nullptr && block_size.size() > 0)
    weights.scales = scales_of_blocks(weights.values, static_cast<size_t>(item(block_size, 0)), *format);
  return weights;
}

}  // namespace twinrun
