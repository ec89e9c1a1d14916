#include "graph/editor.h"

#include <fmt/format.h>

#include "formats/onnx_tensor.h"

namespace twinrun::graph {
namespace {

template <typename List, typename Predicate>
void keep_if(List& list, Predicate is_kept) {
  List kept;
  for (auto& each : list) {
    if (is_kept(each)) kept.Add(std::move(each));
  }
  list.Swap(&kept);
}

}  // namespace

Editor::Editor(Model model) : model_(std::move(model)), storage_(model_.storage()) {
  collect_names(storage_.proto.graph(), names_);
  storage_.proto.mutable_graph()->clear_node();
}

onnx::NodeProto Editor::original(size_t node) const {
  return model_.storage().proto.graph().node(static_cast<int>(node));
}

void Editor::add(onnx::NodeProto node) { *storage_.proto.mutable_graph()->add_node() = std::move(node); }

onnx::NodeProto& Editor::add(const std::string& op, const std::vector<std::string>& inputs, const std::string& output) {
  onnx::NodeProto& node = *storage_.proto.mutable_graph()->add_node();
  node.set_op_type(op);
  node.set_name(fresh(output + "_" + op));
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

std::string Editor::add_constant(const std::string& stem, const Tensor& value) {
  const std::string name = fresh(stem);
  to_proto({name, value}, *storage_.proto.mutable_graph()->add_initializer());
  return name;
}

void Editor::declare_output(const Port& port) {
  onnx::GraphProto& graph = *storage_.proto.mutable_graph();
  keep_if(*graph.mutable_value_info(), [&](const auto& value) { return value.name() != port.name; });
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    if (output.name() != port.name) continue;
    output.clear_type();
    write_port(port, output);
  }
}

std::string Editor::fresh(const std::string& stem) { return reserve_name(stem, names_); }

Model Editor::finish() {
  onnx::GraphProto& graph = *storage_.proto.mutable_graph();
  std::set<std::string> needed;
  for (const auto& output : graph.output()) needed.insert(output.name());
  const auto is_needed = [&](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.output(), [&](const std::string& output) { return needed.contains(output); });
  };
  for (int i = graph.node_size(); i-- > 0;) {
    if (!is_needed(graph.node(i))) continue;
    for (const std::string& read : read_node(graph.node(i)).reads) needed.insert(read);
  }
  keep_if(*graph.mutable_node(), is_needed);
  keep_if(*graph.mutable_initializer(), [&](const auto& tensor) { return needed.contains(tensor.name()); });
  keep_if(*graph.mutable_value_info(), [&](const auto& value) { return needed.contains(value.name()); });
  // Weights are removed from the inputs, because runtimes neither fold nor prepack a weight that can be overridden.
  // Leaving them out needs IR version 4.
  keep_if(*graph.mutable_input(), [&](const auto& input) { return !model_.is_constant(input.name()); });
  storage_.proto.set_ir_version(std::max<int64_t>(storage_.proto.ir_version(), 4));
  return Model(std::move(storage_));
}

void set_attribute(onnx::NodeProto& node, const std::string& name, int64_t value) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

}  // namespace twinrun::graph
