#include "graph/tidy.h"

#include <cmath>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/cut.h"
#include "graph/editor.h"
#include "graph/inference.h"

namespace twinrun::graph {
namespace {

// Per-channel scales in QuantizeLinear and DequantizeLinear need this opset.
constexpr int oldest_opset = 13;

// If the node is a BatchNormalization that can be folded into the Conv before it, returns that Conv.
std::optional<size_t> folding_target(const Model& model, const Node& norm) {
  if (norm.op != "BatchNormalization" || norm.inputs.size() != 5 || norm.outputs.size() != 1) return std::nullopt;
  if (norm.attributes.contains("training_mode") && norm.attributes.at("training_mode") != "0") return std::nullopt;
  const std::string& between = norm.inputs[0];
  const auto conv = model.producer(between);
  if (!conv || model.nodes()[*conv].op != "Conv" || model.consumers(between).size() != 1 || model.is_output(between))
    return std::nullopt;
  std::optional<int64_t> channels;
  for (const Node* node : {&model.nodes()[*conv], &norm}) {
    if (node->inputs.size() < 2 || !node->domain.empty()) return std::nullopt;
    for (const std::string& input : std::span(node->inputs).subspan(1)) {
      const auto value = model.constant(input);
      if (!value || value->dtype() != DType::float32 || value->shape().empty() ||
          value->shape()[0] != channels.value_or(value->shape()[0]))
        return std::nullopt;
      channels = value->shape()[0];
    }
  }
  return conv;
}

void add_folded(Editor& editor, const Model& model, size_t conv, const Node& norm) {
  const Node& node = model.nodes()[conv];
  const auto values = [&](const std::string& name) { return to_doubles(*model.constant(name)); };
  const std::vector<double> gains = values(norm.inputs[1]);
  const std::vector<double> shifts = values(norm.inputs[2]);
  const std::vector<double> means = values(norm.inputs[3]);
  const std::vector<double> variances = values(norm.inputs[4]);
  const double epsilon =
      norm.attributes.contains("epsilon") ? parse_double(norm.attributes.at("epsilon")).value_or(0) : 1e-5;
  Tensor weights = copy(*model.constant(node.inputs[1]));
  std::vector<double> bias = node.inputs.size() > 2 ? values(node.inputs[2]) : std::vector<double>(gains.size());
  const AxisView view = axis_view(weights.shape(), 0);
  for (size_t channel = 0; channel < view.length; ++channel) {
    const double factor = gains[channel] / std::sqrt(variances[channel] + epsilon);
    for (float& weight : weights.mutable_values<float>().subspan(channel * view.inner, view.inner))
      weight = static_cast<float>(weight * factor);
    bias[channel] = (bias[channel] - means[channel]) * factor + shifts[channel];
  }
  onnx::NodeProto folded = editor.original(conv);
  folded.clear_input();
  folded.add_input(node.inputs[0]);
  folded.add_input(editor.add_constant(node.inputs[1] + "_folded", weights));
  folded.add_input(editor.add_constant(node.name + "_bias", from_doubles(DType::float32, {std::ssize(bias)}, bias)));
  folded.set_output(0, norm.outputs[0]);
  editor.add(std::move(folded));
}

Model with_folded_norms(const Model& model) {
  Editor editor(model);
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    if (const auto conv = folding_target(model, model.nodes()[i])) {
      add_folded(editor, model, *conv, model.nodes()[i]);
    } else {
      editor.add(editor.original(i));
    }
  }
  return editor.finish();
}

}  // namespace

Model with_named_nodes(const Model& model) {
  Editor editor(model);
  std::set<std::string> taken;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    const std::string& name = model.nodes()[i].name;
    onnx::NodeProto node = editor.original(i);
    node.set_name(taken.insert(name).second ? name : editor.fresh(name));
    editor.add(std::move(node));
  }
  return editor.finish();
}

bool has_old_opset(const Model& model) {
  return standard_opset(model.storage().proto).value_or(oldest_opset) < oldest_opset;
}

Model prepare_for_quantization(const Model& model) {
  Storage storage = inlined(model).value_or(model).storage();
  raise_opset(storage.proto, oldest_opset);
  return with_folded_norms(with_named_nodes(Model(std::move(storage))));
}

}  // namespace twinrun::graph
