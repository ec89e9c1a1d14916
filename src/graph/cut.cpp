#include "graph/cut.h"

#include <ranges>
#include <set>

#include "core/arrays.h"
#include "formats/onnx_tensor.h"
#include "graph/inference.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

using Names = std::set<std::string>;

bool can_be_fed(const Model& model, const std::string& tensor) {
  return !model.is_constant(tensor) && model.port(tensor).unsupported_type.empty();
}

// Adds to `nodes` all that are needed to compute `wanted`. The walk stops at the model's inputs and at the tensors that
// `is_given` accepts, which become the inputs of the result.
Boundary walk_up(const Model& model, std::set<size_t> nodes, std::vector<std::string> wanted,
                 const std::function<bool(const std::string&)>& is_given) {
  Boundary found;
  Names seen;
  for (size_t next = 0; next < wanted.size(); ++next) {
    const std::string tensor = wanted[next];
    const auto producer = model.producer(tensor);
    if (!seen.insert(tensor).second || (!producer && model.is_constant(tensor))) continue;
    if (!producer || is_given(tensor)) {
      found.inputs.push_back(tensor);
    } else if (nodes.insert(*producer).second) {
      const auto& reads = model.nodes()[*producer].reads;
      wanted.insert(wanted.end(), reads.begin(), reads.end());
    }
  }
  // A node that is needed for one of its outputs produces the others too. Those cannot also be inputs, because ONNX
  // lets a name be defined only once.
  std::erase_if(found.inputs, [&](const std::string& tensor) {
    const auto producer = model.producer(tensor);
    return producer && nodes.contains(*producer);
  });
  found.nodes = {nodes.begin(), nodes.end()};
  return found;
}

void rename_reads(onnx::NodeProto& node, const Names& fed) {
  for (std::string& input : *node.mutable_input()) {
    if (fed.contains(input)) input = fed_name(input);
  }
  for_each_subgraph(node, [&](onnx::GraphProto& subgraph) {
    for (onnx::NodeProto& inner : *subgraph.mutable_node()) rename_reads(inner, fed);
  });
}

// Removes the local functions that the graph does not call, directly or through other functions.
void keep_called_functions(onnx::ModelProto& model) {
  std::set<std::pair<std::string, std::string>> called;
  const std::function<void(const onnx::NodeProto&)> mark = [&](const onnx::NodeProto& node) {
    for_each_subgraph(node, [&](const onnx::GraphProto& subgraph) { std::ranges::for_each(subgraph.node(), mark); });
    if (!called.emplace(node.domain(), node.op_type()).second) return;
    for (const onnx::FunctionProto& function : model.functions()) {
      if (function.domain() == node.domain() && function.name() == node.op_type())
        std::ranges::for_each(function.node(), mark);
    }
  };
  std::ranges::for_each(model.graph().node(), mark);
  auto& functions = *model.mutable_functions();
  for (int i = functions.size(); i-- > 0;) {
    if (!called.contains({functions[i].domain(), functions[i].name()})) functions.DeleteSubrange(i, 1);
  }
}

Storage cut_storage(const Model& model, const NodeSet& nodes, const std::vector<Port>& inputs,
                    const std::vector<Port>& outputs) {
  const onnx::ModelProto& whole = model.storage().proto;
  Storage part{.extents = model.storage().extents};
  part.proto.set_ir_version(whole.ir_version());
  part.proto.set_producer_name("twinrun");
  *part.proto.mutable_opset_import() = whole.opset_import();
  *part.proto.mutable_functions() = whole.functions();
  onnx::GraphProto& graph = *part.proto.mutable_graph();
  graph.set_name(whole.graph().name().empty() ? "cut" : whole.graph().name());
  Names read;
  Names made;
  for (const size_t index : nodes) {
    *graph.add_node() = whole.graph().node(static_cast<int>(index));
    read.insert(model.nodes()[index].reads.begin(), model.nodes()[index].reads.end());
    made.insert(model.nodes()[index].outputs.begin(), model.nodes()[index].outputs.end());
  }
  for (const Port& port : inputs) write_port(port, *graph.add_input());
  for (const Port& port : outputs) {
    write_port(port, *graph.add_output());
    read.insert(port.name);
    made.erase(port.name);
  }
  for (const onnx::TensorProto& tensor : whole.graph().initializer()) {
    if (read.contains(tensor.name())) add_initializer(part.proto, tensor);
  }
  for (const auto& tensor : whole.graph().sparse_initializer()) {
    if (read.contains(tensor.values().name())) *graph.add_sparse_initializer() = tensor;
  }
  for (const onnx::ValueInfoProto& value : whole.graph().value_info()) {
    if (made.contains(value.name())) *graph.add_value_info() = value;
  }
  keep_called_functions(part.proto);
  return part;
}

}  // namespace

Boundary boundary_between(const Model& model, const std::vector<std::string>& given,
                          const std::vector<std::string>& outputs) {
  const Names fed(given.begin(), given.end());
  Boundary found = walk_up(model, {}, outputs, [&](const std::string& tensor) { return fed.contains(tensor); });
  found.outputs = outputs;
  return found;
}

NodeSet live_nodes(const Model& model) {
  NodeSet nodes = boundary_between(model, {}, names_of(model.outputs())).nodes;
  std::erase_if(nodes, [&](size_t index) { return model.nodes()[index].constant; });
  return nodes;
}

std::vector<std::string> inner_tensors(const Model& model) {
  std::vector<std::string> tensors;
  for (const size_t index : live_nodes(model)) {
    for (const std::string& output : model.nodes()[index].outputs) {
      const bool used = model.is_output(output) || !model.consumers(output).empty();
      if (used && can_be_fed(model, output)) tensors.push_back(output);
    }
  }
  return tensors;
}

Boundary boundary(const Model& model, const NodeSet& nodes) {
  const NodeSet live = live_nodes(model);
  std::set<size_t> inside(nodes.begin(), nodes.end());
  const auto is_outside = [&](size_t consumer) {
    return !inside.contains(consumer) && std::ranges::binary_search(live, consumer);
  };
  // A sequence cannot be an output of a cut, so the cut ends before the node that produces it.
  for (const size_t index : std::views::reverse(nodes)) {
    for (const std::string& output : model.nodes()[index].outputs) {
      if (!can_be_fed(model, output) && std::ranges::any_of(model.consumers(output), is_outside)) inside.erase(index);
    }
  }
  std::vector<std::string> reads;
  for (const size_t index : inside)
    reads.insert(reads.end(), model.nodes()[index].reads.begin(), model.nodes()[index].reads.end());
  Boundary found = walk_up(model, inside, reads, [&](const std::string& tensor) { return can_be_fed(model, tensor); });
  for (const size_t index : inside) {
    for (const std::string& output : model.nodes()[index].outputs) {
      const bool leaves = model.is_output(output) || std::ranges::any_of(model.consumers(output), is_outside);
      if (leaves && can_be_fed(model, output)) found.outputs.push_back(output);
    }
  }
  return found;
}

Model cut(const Model& model, const NodeSet& nodes, const std::vector<Port>& inputs, const std::vector<Port>& outputs,
          const Tensors& frozen) {
  Storage part = cut_storage(model, nodes, inputs, outputs);
  for (const NamedTensor& named : frozen) {
    onnx::TensorProto tensor;
    to_proto(named, tensor);
    add_initializer(part.proto, tensor);
  }
  return Model(std::move(part));
}

Model with_extra_outputs(const Model& model, const std::vector<std::string>& tensors) {
  Storage storage = model.storage();
  for (const std::string& tensor : tensors) {
    if (model.is_output(tensor)) continue;
    // Only the rank is declared, because some runtimes need it. An inferred size may be wrong, and they would enforce
    // it.
    Port port = model.port(tensor);
    if (port.axes) port.axes = std::vector<Axis>(port.axes->size());
    write_port(port, *storage.proto.mutable_graph()->add_output());
  }
  return Model(std::move(storage));
}

std::optional<Model> inlined(const Model& model) {
  if (model.storage().proto.functions().empty()) return std::nullopt;
  Storage storage = model.storage();
  inline_functions(storage.proto);
  return Model(std::move(storage));
}

Model resized(const Model& model, const Tensors& inputs) {
  Storage storage = model.storage();
  onnx::GraphProto& graph = *storage.proto.mutable_graph();
  graph.clear_value_info();
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    const Tensor* value = find(inputs, input.name());
    if (value == nullptr) continue;
    input.clear_type();
    write_port(port_of({input.name(), *value}), input);
  }
  return Model(std::move(storage));
}

std::string fed_name(const std::string& tensor) { return "twinrun.fed." + tensor; }

Model isolated(const Model& model, const NodeSet& nodes, const Tensors& fed, const std::vector<std::string>& exposed) {
  const std::vector<std::string> fed_names = names_of(fed);
  const Names names(fed_names.begin(), fed_names.end());
  std::vector<Port> inputs;
  for (const auto& [name, tensor] : fed) inputs.push_back(port_of({fed_name(name), tensor}));
  Names wanted = names;
  wanted.insert(exposed.begin(), exposed.end());
  std::vector<Port> outputs;
  for (const size_t index : nodes) {
    for (const std::string& output : model.nodes()[index].outputs) {
      if (wanted.contains(output)) outputs.push_back({.name = output, .dtype = model.port(output).dtype});
    }
  }
  Storage part = cut_storage(model, boundary(model, nodes).nodes, inputs, outputs);
  part.proto.mutable_graph()->clear_value_info();
  for (onnx::NodeProto& node : *part.proto.mutable_graph()->mutable_node()) rename_reads(node, names);
  return Model(std::move(part));
}

std::set<std::string> computed_from(const Model& model, const std::string& tensor) {
  std::set<std::string> later = {tensor};
  for (const Node& node : model.nodes()) {
    if (std::ranges::any_of(node.reads, [&](const std::string& read) { return later.contains(read); }))
      later.insert(node.outputs.begin(), node.outputs.end());
  }
  return later;
}

}  // namespace twinrun::graph
