#include "graph/placement.h"

#include <algorithm>

#include "graph/operators.h"

namespace twinrun::graph {
namespace {

using NameSet = std::set<std::string>;

// The node only selects or rearranges values, so its output can use its input's scale and zero point.
bool keeps_quant_params(const Node& node) {
  if (node.op == "Resize") return !node.attributes.contains("mode") || node.attributes.at("mode") == "nearest";
  return NameSet{"MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"}.contains(node.op);
}

// The activation inputs of a node without weights that runtimes have an int8 kernel for. Empty for any other node.
std::vector<std::string> data_inputs(const Node& node) {
  if (node.outputs.size() != 1 || node.inputs.empty() || !node.domain.empty()) return {};
  if (node.op == "Add" || node.op == "Concat") return node.inputs;
  // OpenVINO 2026.0 gets a padded AveragePool between Q/DQ pairs wrong.
  const bool is_padded =
      (node.attributes.contains("pads") && node.attributes.at("pads").find_first_not_of("[0,]") != std::string::npos) ||
      (node.attributes.contains("auto_pad") && node.attributes.at("auto_pad").starts_with("SAME"));
  if (keeps_quant_params(node) || node.op == "GlobalAveragePool" || (node.op == "AveragePool" && !is_padded))
    return {node.inputs[0]};
  return {};
}

// Decides where Q/DQ pairs go, in three passes over the nodes.
class Placer {
 public:
  Placer(const Model& model, const PrecisionPlan& plan) : model_(model), nodes_(model.nodes()), plan_(plan) {
    placement_.is_int8 = placement_.excluded_from_fp16 = can_follow_ = std::vector<bool>(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) is_layer_.push_back(is_weighted_layer(model, i));
  }

  Placement place() {
    for (size_t i = 0; i < nodes_.size(); ++i) find_int8_producers(i);
    for (size_t i = nodes_.size(); i-- > 0;) choose_int8_nodes(i);
    for (size_t i = 0; i < nodes_.size(); ++i) choose_reads(i);
    return placement_;
  }

 private:
  bool allows(size_t node) const { return plan_.levels[node] == Precision::int8; }

  // The tensor to quantize as the node's result. That is the output of a following Relu or Clip, because runtimes fuse
  // those into the node only if the Q/DQ pair comes after both.
  std::string result_of(size_t node) const {
    const std::string& own = nodes_[node].outputs.front();
    if (keeps_quant_params(nodes_[node]) || model_.is_output(own) || model_.consumers(own).size() != 1) return own;
    const Node& next = nodes_[model_.consumers(own).front()];
    const bool clips = next.op == "Clip" && std::ranges::all_of(next.reads, [&](const auto& read) {
                         return read == own || model_.is_constant(read);
                       });
    return clips || next.op == "Relu" ? next.outputs.front() : own;
  }

  bool leads_to_int8(size_t node) const {
    return std::ranges::any_of(nodes_[node].outputs, [&](const auto& output) { return feeds_int8_.contains(output); });
  }

  // The first pass finds the nodes that could produce a quantized result at no extra cost.
  void find_int8_producers(size_t node) {
    if (!allows(node)) return;
    const std::vector<std::string> inputs = data_inputs(nodes_[node]);
    can_follow_[node] = !plan_.symmetric && !inputs.empty() &&
                        std::ranges::all_of(inputs, [&](const auto& input) { return int8_producers_.contains(input); });
    if (can_follow_[node] || (is_layer_[node] && nodes_[node].op == "Conv")) int8_producers_[result_of(node)] = node;
  }

  // The second pass goes backwards, and quantizes the layers and the nodes whose results are needed in int8.
  void choose_int8_nodes(size_t node) {
    const Node& seen = nodes_[node];
    const bool is_int8 =
        is_layer_[node] ? allows(node) : can_follow_[node] && placement_.quantized.contains(result_of(node));
    if (is_layer_[node] ? is_int8 || plan_.assumes_int8_consumers
                        : allows(node) && !reads_shape_only(seen) && leads_to_int8(node))
      feeds_int8_.insert(seen.reads.begin(), seen.reads.end());
    if (!is_int8) return;
    const std::string result = result_of(node);
    placement_.is_int8[node] = placement_.excluded_from_fp16[node] =
        placement_.excluded_from_fp16[*model_.producer(result)] = true;
    for (const std::string& input : is_layer_[node] ? std::vector{seen.inputs[0]} : data_inputs(seen)) {
      placement_.quantized.insert(input);
      placement_.quantized_reads.emplace(node, input);
    }
    if (keeps_quant_params(seen)) placement_.params_from[result] = seen.inputs[0];
    // ONNX Runtime has no int8 Conv with a float result.
    if (seen.op == "Conv" && !plan_.symmetric && feeds_int8_.contains(result)) placement_.quantized.insert(result);
  }

  bool is_made_in_int8(const std::string& tensor) const {
    return int8_producers_.contains(tensor) && placement_.is_int8[int8_producers_.at(tensor)];
  }

  // The third pass chooses which other nodes read the quantized copy of a tensor. A float layer never does: the
  // quantization error may be the reason it was kept in float, and ONNX Runtime would quantize the layer too.
  void choose_reads(size_t node) {
    const Node& reader = nodes_[node];
    if (is_layer_[node] || !allows(node) || (plan_.assumes_int8_consumers && keeps_quant_params(reader))) return;
    for (const std::string& input : reader.inputs) {
      if (!placement_.quantized.contains(input)) continue;
      // TensorRT fuses a residual Add into the Conv before it, if the other branch is quantized.
      const bool is_residual = reader.op == "Add" && std::ranges::any_of(reader.inputs, [&](const auto& other) {
                                 return other != input && is_made_in_int8(other);
                               });
      if (plan_.symmetric ? is_residual && leads_to_int8(node)
                          : is_made_in_int8(input) && (reads_shape_only(reader) || leads_to_int8(node)))
        placement_.quantized_reads.emplace(node, input);
    }
  }

  const Model& model_;
  const std::vector<Node>& nodes_;
  const PrecisionPlan& plan_;
  std::vector<bool> is_layer_;
  std::vector<bool> can_follow_;
  std::map<std::string, size_t> int8_producers_;  // The producer of each tensor that could be produced in int8.
  NameSet feeds_int8_;                            // The tensors that reach an int8 layer through no other layer.
  Placement placement_;
};

}  // namespace

Placement place_qdq(const Model& model, const PrecisionPlan& plan) { return Placer(model, plan).place(); }

}  // namespace twinrun::graph
