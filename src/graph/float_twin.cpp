#include "graph/float_twin.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/editor.h"

namespace twinrun::graph {
namespace {

// Unrelated weights have a cosine near zero on this many output channels, and rounded ones near one.
constexpr size_t sampled_channels = 8;
constexpr double least_weight_cosine = 0.5;

// The first channels of a MatMulNBits, one after the other. Zero points are left out, which costs the cosine little.
struct PackedSample {
  size_t inputs = 0;
  size_t outputs = 0;
  DType dtype = DType::float32;
  std::vector<double> values;
};

std::optional<PackedSample> sample_of(const Model& model, const Node& node) {
  const auto number = [&](const char* key, int64_t otherwise) {
    const auto value = node.attributes.contains(key) ? parse_integer(node.attributes.at(key)) : std::nullopt;
    return static_cast<size_t>(std::max<int64_t>(value.value_or(otherwise), 1));
  };
  const auto packed = node.inputs.size() > 2 ? model.constant(node.inputs[1]) : std::nullopt;
  const auto scales = packed ? model.constant(node.inputs[2]) : std::nullopt;
  if (!packed || !scales) return std::nullopt;
  PackedSample sample{.inputs = number("K", 1), .outputs = number("N", 1), .dtype = scales->dtype()};
  const size_t bits = number("bits", 4);
  const size_t block = number("block_size", 1);
  const size_t blocks = (sample.inputs + block - 1) / block;
  if (8 % bits != 0 || packed->nbytes() * 8 != sample.outputs * blocks * block * bits ||
      scales->size() != sample.outputs * blocks)
    return std::nullopt;
  for (size_t channel = 0; channel < std::min(sample.outputs, sampled_channels); ++channel) {
    for (size_t i = 0; i < sample.inputs; ++i) {
      const size_t bit = (channel * blocks * block + i) * bits;
      const int level = (packed->values<uint8_t>()[bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
      sample.values.push_back((level - (1 << (bits - 1))) * item(*scales, channel * blocks + i / block));
    }
  }
  return sample;
}

// PyTorch's Linear stores [outputs, inputs], and GPT-2's Conv1D stores [inputs, outputs], as MatMul does.
double cosine_with(const PackedSample& sample, const Tensor& weight, bool is_linear) {
  Shape shape = {static_cast<int64_t>(sample.inputs), static_cast<int64_t>(sample.outputs)};
  if (is_linear) std::swap(shape[0], shape[1]);
  if (weight.shape() != shape || !is_float(weight.dtype())) return 0;
  double product = 0;
  double own_squares = 0;
  double other_squares = 0;
  for (size_t i = 0; i < sample.values.size(); ++i) {
    const double other = item(weight, is_linear ? i : i % sample.inputs * sample.outputs + i / sample.inputs);
    product += sample.values[i] * other;
    own_squares += sample.values[i] * sample.values[i];
    other_squares += other * other;
  }
  return product / std::sqrt(own_squares * other_squares);
}

std::optional<Tensor> likeliest_weight(const PackedSample& sample, const Tensors& weights) {
  double best = least_weight_cosine;
  const Tensor* found = nullptr;
  bool needs_transpose = false;
  for (const NamedTensor& weight : weights) {
    for (const bool is_linear : {true, false}) {
      if (const double cosine = cosine_with(sample, weight.tensor, is_linear); cosine > best)
        std::tie(best, found, needs_transpose) = std::tuple(cosine, &weight.tensor, is_linear);
    }
  }
  if (found == nullptr) return std::nullopt;
  return astype(needs_transpose ? transpose(*found, {1, 0}) : *found, sample.dtype);
}

}  // namespace

std::optional<Model> float_twin(const Model& model, const Tensors& weights) {
  constexpr size_t bias_input = 5;
  if (std::ranges::count(model.nodes(), "MatMulNBits", &Node::op) == 0) return std::nullopt;
  Editor editor(model);
  for (size_t index = 0; index < model.nodes().size(); ++index) {
    const Node& node = model.nodes()[index];
    if (node.op != "MatMulNBits") {
      editor.add(editor.original(index));
      continue;
    }
    const auto sample = sample_of(model, node);
    const auto weight = sample ? likeliest_weight(*sample, weights) : std::nullopt;
    if (!weight) return std::nullopt;
    const bool has_bias = node.inputs.size() > bias_input && !node.inputs[bias_input].empty();
    const std::string product = has_bias ? editor.fresh(node.outputs[0]) : node.outputs[0];
    editor.add("MatMul", {node.inputs[0], editor.add_constant(node.inputs[1], *weight)}, product);
    if (has_bias) editor.add("Add", {product, node.inputs[bias_input]}, node.outputs[0]);
  }
  return editor.finish();
}

}  // namespace twinrun::graph
