// Converts between ONNX's protobuf messages and the plain structs Node and Port.
#include <set>

#include <fmt/ranges.h>

#include "core/onnx_types.h"
#include "core/text.h"
#include "formats/onnx_tensor.h"
#include "graph/scope.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

constexpr const char* name_key = "twinrun.name";
constexpr const char* place_key = "twinrun.place";

std::string attribute_value_text(const onnx::AttributeProto& attribute) {
  switch (attribute.type()) {
    case onnx::AttributeProto::FLOAT: return fmt::format("{}", attribute.f());
    case onnx::AttributeProto::INT: return fmt::format("{}", attribute.i());
    case onnx::AttributeProto::STRING: return attribute.s();
    case onnx::AttributeProto::FLOATS: return fmt::format("[{}]", fmt::join(attribute.floats(), ","));
    case onnx::AttributeProto::INTS: return fmt::format("[{}]", fmt::join(attribute.ints(), ","));
    case onnx::AttributeProto::STRINGS: return fmt::format("[{}]", fmt::join(attribute.strings(), ","));
    case onnx::AttributeProto::GRAPH:
      return fmt::format("<{}>", counted(static_cast<size_t>(attribute.g().node_size()), "node"));
    default: return "<" + lowercase(onnx::AttributeProto::AttributeType_Name(attribute.type())) + ">";
  }
}

std::vector<std::string> reads_of(const onnx::NodeProto& node) {
  std::vector<std::string> reads;
  const auto add = [&](const std::string& name) {
    if (!name.empty() && std::ranges::count(reads, name) == 0) reads.push_back(name);
  };
  std::ranges::for_each(node.input(), add);
  for_each_subgraph(node, [&](const onnx::GraphProto& subgraph) {
    std::set<std::string> own;
    for (const auto& input : subgraph.input()) own.insert(input.name());
    for (const auto& tensor : subgraph.initializer()) own.insert(tensor.name());
    for (const auto& tensor : subgraph.sparse_initializer()) own.insert(tensor.values().name());
    for (const auto& inner : subgraph.node()) own.insert(inner.output().begin(), inner.output().end());
    for (const auto& inner : subgraph.node()) {
      for (const std::string& name : reads_of(inner)) {
        if (!own.contains(name)) add(name);
      }
    }
    for (const auto& output : subgraph.output()) {
      if (!own.contains(output.name())) add(output.name());
    }
  });
  return reads;
}

}  // namespace

void for_each_subgraph(const onnx::NodeProto& node, const std::function<void(const onnx::GraphProto&)>& visit) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) visit(attribute.g());
    std::ranges::for_each(attribute.graphs(), visit);
  }
}

void for_each_subgraph(onnx::NodeProto& node, const std::function<void(onnx::GraphProto&)>& visit) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) visit(*attribute.mutable_g());
    std::ranges::for_each(*attribute.mutable_graphs(), visit);
  }
}

void collect_names(const onnx::GraphProto& graph, std::set<std::string>& names) {
  for (const auto& input : graph.input()) names.insert(input.name());
  for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert(node.name());
    names.insert(node.output().begin(), node.output().end());
    for_each_subgraph(node, [&](const onnx::GraphProto& subgraph) { collect_names(subgraph, names); });
  }
}

std::string reserve_name(const std::string& stem, std::set<std::string>& names) {
  std::string name = stem;
  for (int serial = 2; !names.insert(name).second; ++serial) name = fmt::format("{}_{}", stem, serial);
  return name;
}

Node read_node(const onnx::NodeProto& proto) {
  Node node{.name = proto.name(),
            .op = proto.op_type(),
            .domain = proto.domain() == "ai.onnx" ? "" : proto.domain(),
            .inputs = {proto.input().begin(), proto.input().end()},
            .reads = reads_of(proto),
            .scope = scope_from_name(proto.name())};
  for (const std::string& output : proto.output()) {
    if (!output.empty()) node.outputs.push_back(output);
  }
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs.front();
  for (const onnx::AttributeProto& attribute : proto.attribute())
    node.attributes[attribute.name()] = attribute_value_text(attribute);
  for (const auto& entry : proto.metadata_props()) {
    if (entry.key() == "pkg.torch.onnx.name_scopes") node.scope = scope_from_metadata(entry.value());
    if (entry.key() == name_key) node.name = entry.value();
    if (entry.key() == place_key) node.place = entry.value();
  }
  return node;
}

void set_origin(onnx::NodeProto& proto, const std::string& name, const std::string& place) {
  for (const auto& [key, value] : {std::pair{name_key, name}, {place_key, place}}) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
}

Port read_port(const onnx::ValueInfoProto& proto) {
  Port port{.name = proto.name()};
  const onnx::TypeProto& type = proto.type();
  if (type.has_sequence_type()) port.unsupported_type = "sequence";
  if (type.has_map_type()) port.unsupported_type = "map";
  if (type.has_optional_type()) port.unsupported_type = "optional";
  if (type.has_sparse_tensor_type()) port.unsupported_type = "sparse tensor";
  if (!type.has_tensor_type()) return port;
  const int code = type.tensor_type().elem_type();
  port.dtype = from_onnx_type(code);
  if (!port.dtype && code != onnx::TensorProto::UNDEFINED) port.unsupported_type = onnx_type_name(code);
  if (type.tensor_type().has_shape()) {
    std::vector<Axis> axes;
    for (const auto& axis : type.tensor_type().shape().dim()) {
      axes.push_back({.size = axis.has_dim_value() ? axis.dim_value() : -1, .name = axis.dim_param()});
    }
    port.axes = axes;
  }
  return port;
}

void write_port(const Port& port, onnx::ValueInfoProto& proto) {
  proto.set_name(port.name);
  if (!port.dtype) return;
  auto* type = proto.mutable_type()->mutable_tensor_type();
  type->set_elem_type(to_onnx_type(*port.dtype));
  if (!port.axes) return;
  auto* shape = type->mutable_shape();
  for (const Axis& axis : *port.axes) {
    auto* written = shape->add_dim();
    if (axis.size >= 0) {
      written->set_dim_value(axis.size);
    } else if (!axis.name.empty()) {
      written->set_dim_param(axis.name);
    }
  }
}

void add_initializer(onnx::ModelProto& model, const onnx::TensorProto& tensor) {
  *model.mutable_graph()->add_initializer() = tensor;
  if (model.ir_version() >= 4) return;
  onnx::ValueInfoProto* input = model.mutable_graph()->add_input();
  input->set_name(tensor.name());
  auto* type = input->mutable_type()->mutable_tensor_type();
  type->set_elem_type(tensor.data_type());
  auto* shape = type->mutable_shape();
  for (const int64_t size : tensor.dims()) shape->add_dim()->set_dim_value(size);
}

}  // namespace twinrun::graph
