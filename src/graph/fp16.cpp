// Converts chosen nodes to fp16, with Cast nodes where they meet the rest of the graph.
#include <cmath>

#include "core/arrays.h"
#include "core/rounding.h"
#include "graph/editor.h"
#include "graph/facts.h"
#include "graph/inference.h"
#include "graph/operators.h"
#include "graph/placement.h"

namespace twinrun::graph {
namespace {

// The positions of a node's float32 inputs and outputs that change to fp16 together. Both lists are empty if the node
// cannot change.
struct Fp16Operands {
  std::vector<int> inputs;
  std::vector<int> outputs;
};

Fp16Operands fp16_operands(const Model& model, size_t index) {
  const Node& node = model.nodes()[index];
  const onnx::NodeProto& proto = model.storage().proto.graph().node(static_cast<int>(index));
  // These operators stay in fp32. Most of them sort, count or sum along a whole axis, for which fp16's three digits are
  // too few.
  const std::set<std::string> needs_fp32 = {"TopK", "CumSum", "Range", "RoiAlign", "NonZero", "CastLike"};
  bool has_subgraph = false;
  for_each_subgraph(proto, [&](const onnx::GraphProto&) { has_subgraph = true; });
  if (node.constant || has_subgraph || needs_fp32.contains(node.op) || is_random(node)) return {};
  const TypeVariables variables = fp16_type_variables(model.storage().proto, proto);
  Fp16Operands operands;
  std::set<std::string> changed;
  for (size_t i = 0; i < variables.inputs.size(); ++i) {
    if (variables.inputs[i].empty() || node.inputs[i].empty()) continue;
    const auto dtype = model.port(node.inputs[i]).dtype;
    if (!dtype) return {};
    if (dtype != DType::float32 || (is_control_input(node, i) && !changed.contains(variables.inputs[i]))) continue;
    operands.inputs.push_back(static_cast<int>(i));
    changed.insert(variables.inputs[i]);
  }
  for (size_t i = 0; i < variables.outputs.size(); ++i) {
    if (changed.contains(variables.outputs[i]) && !proto.output(static_cast<int>(i)).empty())
      operands.outputs.push_back(static_cast<int>(i));
  }
  return operands;
}

// Copies a model node by node, and converts the chosen ones. With `simulates` they stay in fp32, and only their inputs
// and outputs are rounded to fp16.
class Fp16Writer {
 public:
  Fp16Writer(const Model& model, bool simulates)
      : model_(model), simulates_(simulates), editor_(model), shapes_(shape_tensors(model)) {}

  void add(size_t index, bool is_chosen) {
    const Node& node = model_.nodes()[index];
    onnx::NodeProto proto = editor_.original(index);
    const Fp16Operands operands = is_chosen ? fp16_operands(model_, index) : Fp16Operands{};
    const auto is_shape = [&](int input) {
      return shapes_.contains(proto.input(input)) || model_.is_constant(proto.input(input));
    };
    const auto is_half = [&](int input) { return made_in_half_.contains(proto.input(input)); };
    // Sizes must stay exact, and a node that rounds nothing gains nothing from a cast.
    const bool rounds = !is_exact(node) && !reads_shape_only(node) && node.op != "Cast";
    if (std::ranges::all_of(operands.inputs, is_shape) || (!rounds && std::ranges::none_of(operands.inputs, is_half)))
      return editor_.add(std::move(proto));
    for (const int input : operands.inputs) proto.set_input(input, half_of(proto.input(input)));
    std::vector<std::string> results;
    for (const int output : operands.outputs) {
      const std::string& name = results.emplace_back(proto.output(output));
      proto.set_output(output, halves_[name] = editor_.fresh(name + "_fp16"));
      made_in_half_.insert(name);
    }
    editor_.add(std::move(proto));
    // Every result is cast back to fp32. finish() drops the casts that nothing reads.
    for (const std::string& name : results) {
      widen(simulates_ ? narrowed(halves_.at(name)) : halves_.at(name), name);
      if (simulates_) halves_[name] = name;
    }
  }

  Model finish() { return editor_.finish(); }

 private:
  std::string narrowed(const std::string& tensor) {
    const std::string half = editor_.fresh(tensor + "_fp16");
    set_attribute(editor_.add("Cast", {tensor}, half), "to", onnx::TensorProto::FLOAT16);
    return half;
  }

  void widen(const std::string& half, const std::string& result) {
    set_attribute(editor_.add("Cast", {half}, result), "to", onnx::TensorProto::FLOAT);
  }

  std::string half_of(const std::string& tensor) {
    if (halves_.contains(tensor)) return halves_.at(tensor);
    if (const auto value = model_.constant(tensor))
      return halves_[tensor] = editor_.add_constant(
                 tensor + "_fp16",
                 astype(astype(*value, DType::float16), simulates_ ? DType::float32 : DType::float16));
    const std::string half = narrowed(tensor);
    if (!simulates_) return halves_[tensor] = half;
    widen(half, halves_[tensor] = editor_.fresh(tensor + "_rounded"));
    return halves_[tensor];
  }

  const Model& model_;
  bool simulates_;
  Editor editor_;
  std::set<std::string> shapes_;
  std::map<std::string, std::string> halves_;
  std::set<std::string> made_in_half_;
};

double peak_of(const Model& model, const std::string& tensor, const Ranges& ranges) {
  if (ranges.contains(tensor)) return std::max(-ranges.at(tensor).min, ranges.at(tensor).max);
  const auto value = model.constant(tensor);
  float peak = 0;
  for (const float each : value ? value->values<float>() : std::span<const float>())
    peak = std::max(peak, std::isfinite(each) ? std::abs(each) : 0);
  return peak;
}

}  // namespace

bool can_be_fp16(const Model& model, size_t node) { return !fp16_operands(model, node).inputs.empty(); }

bool leaves_fp16_range(const Model& model, size_t node, const Ranges& ranges) {
  // The upper limit is half of fp16's maximum, because other samples will go further than the calibration samples. The
  // lower limit is fp16's smallest normal value.
  constexpr double largest = largest_fp16 / 2;
  constexpr double smallest = 0x1p-14;
  const onnx::NodeProto& proto = model.storage().proto.graph().node(static_cast<int>(node));
  const Fp16Operands operands = fp16_operands(model, node);
  const auto leaves = [&](const std::string& tensor, bool may_vanish) {
    const double peak = peak_of(model, tensor, ranges);
    return peak > largest || (peak > 0 && peak < smallest && !may_vanish);
  };
  // A tiny bias may underflow, because it would be lost in its sum anyway. Other tiny values, such as an epsilon,
  // matter.
  const bool has_bias = is_matmul_or_conv(model.nodes()[node]);
  return std::ranges::any_of(operands.inputs,
                             [&](int input) { return leaves(proto.input(input), has_bias && input == 2); }) ||
         std::ranges::any_of(operands.outputs, [&](int output) { return leaves(proto.output(output), false); });
}

Model to_fp16(const Model& model, const std::set<std::string>& nodes, bool simulates) {
  Fp16Writer writer(model, simulates);
  for (size_t i = 0; i < model.nodes().size(); ++i) writer.add(i, nodes.contains(model.nodes()[i].name));
  return writer.finish();
}

}  // namespace twinrun::graph
