#include "graph/control_flow.h"

#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/fail.h"
#include "formats/onnx_tensor.h"
#include "graph/cut.h"
#include "graph/editor.h"
#include "graph/inference.h"

namespace twinrun::graph {
namespace {

using Renames = std::map<std::string, std::string>;

std::string path_output(size_t node) { return fmt::format("twinrun.path.{}", node); }

const onnx::GraphProto& body_of(const onnx::NodeProto& node, int64_t path) {
  const char* name = node.op_type() == "Loop" ? "body" : path != 0 ? "then_branch" : "else_branch";
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  if (found == node.attribute().end()) fail_runtime("node '{}' has no {}", node.name(), name);
  return found->g();
}

void add_identity(onnx::GraphProto& graph, const std::string& from, const std::string& to) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type("Identity");
  node.add_input(from);
  node.add_output(to);
}

void rename_outer_reads(onnx::NodeProto& node, const Renames& renames) {
  for (std::string& input : *node.mutable_input()) {
    if (const auto found = renames.find(input); found != renames.end()) input = found->second;
  }
  for_each_subgraph(node, [&](onnx::GraphProto& subgraph) {
    for (onnx::NodeProto& inner : *subgraph.mutable_node()) rename_outer_reads(inner, renames);
  });
}

void add_defined_names(const onnx::GraphProto& graph, std::set<std::string>& names) {
  for (const auto& input : graph.input()) names.insert(input.name());
  for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const auto& node : graph.node()) names.insert(node.output().begin(), node.output().end());
}

class BodyInliner {
 public:
  BodyInliner(const Model& model, const Paths& paths) : model_(model), storage_(model.storage()) {
    add_defined_names(graph(), tensor_names_);
    for (size_t i = 0; i < model.nodes().size(); ++i) {
      node_names_.insert(proto(i).name());
      // A body that stays may not use a name of the main graph.
      if (!paths.contains(i))
        for_each_subgraph(proto(i), [&](const onnx::GraphProto& body) { add_defined_names(body, tensor_names_); });
    }
    graph().clear_node();
    for (size_t i = 0; i < model.nodes().size(); ++i) {
      if (!paths.contains(i)) {
        *graph().add_node() = proto(i);
      } else if (proto(i).op_type() == "If") {
        inline_if(i, paths.at(i));
      } else {
        unroll_loop(i, paths.at(i));
      }
    }
  }

  Model finish() { return Model(std::move(storage_)); }

 private:
  onnx::GraphProto& graph() { return *storage_.proto.mutable_graph(); }
  const onnx::NodeProto& proto(size_t node) const {
    return model_.storage().proto.graph().node(static_cast<int>(node));
  }

  std::string unique(const std::string& stem) {
    std::string name = stem;
    while (!tensor_names_.insert(name).second) name = fmt::format("{}_{}", stem, ++serial_);
    return name;
  }

  std::string add_weight(onnx::TensorProto tensor) {
    tensor.set_name(unique(tensor.name()));
    add_initializer(storage_.proto, tensor);
    return tensor.name();
  }

  std::string add_number(DType dtype, const Shape& shape, int64_t value) {
    onnx::TensorProto tensor;
    to_proto({"twinrun.number", from_doubles(dtype, shape, std::vector{static_cast<double>(value)})}, tensor);
    return add_weight(tensor);
  }

  Renames add_weights(const onnx::GraphProto& body) {
    Renames renames;
    for (const onnx::TensorProto& tensor : body.initializer()) renames[tensor.name()] = add_weight(tensor);
    return renames;
  }

  // Adds the body's nodes, and returns the names of its outputs.
  std::vector<std::string> add_body(const onnx::GraphProto& body, Renames renames, size_t owner, std::string place) {
    const Node& outer = model_.nodes()[owner];
    place = fmt::format("{} of '{}'{}", place, outer.name, outer.place.empty() ? "" : ", in " + outer.place);
    for (const onnx::NodeProto& inner : body.node()) {
      for (const std::string& output : inner.output()) {
        if (!output.empty()) renames[output] = unique(output);
      }
    }
    for (const onnx::NodeProto& inner : body.node()) {
      onnx::NodeProto& node = *graph().add_node() = inner;
      set_origin(node, read_node(inner).name, place);
      // Runtimes refuse two nodes of one name, and take any number of nodes without one.
      if (!node_names_.insert(node.name()).second) node.clear_name();
      rename_outer_reads(node, renames);
      for (std::string& output : *node.mutable_output()) output = renames[output];
    }
    std::vector<std::string> results;
    for (const auto& output : body.output())
      results.push_back(renames.try_emplace(output.name(), output.name()).first->second);
    return results;
  }

  // A node that does a part of the If's or the Loop's own work, and so goes by that name.
  onnx::NodeProto& add_glue(size_t owner, const char* op, const std::vector<std::string>& inputs,
                            const std::string& output) {
    onnx::NodeProto& node = *graph().add_node();
    node.set_op_type(op);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(output);
    set_origin(node, model_.nodes()[owner].name, model_.nodes()[owner].place);
    return node;
  }

  void inline_if(size_t index, int64_t path) {
    const onnx::GraphProto& body = body_of(proto(index), path);
    const auto results = add_body(body, add_weights(body), index, path != 0 ? "the then branch" : "the else branch");
    for (size_t i = 0; const std::string& output : proto(index).output()) {
      if (const std::string& result = results.at(i++); !output.empty()) add_glue(index, "Identity", {result}, output);
    }
  }

  std::string with_first_axis(size_t owner, const std::string& tensor) {
    constexpr int opset_with_axes_as_input = 13;
    onnx::NodeProto& node = add_glue(owner, "Unsqueeze", {tensor}, unique(tensor));
    if (standard_opset(storage_.proto) >= opset_with_axes_as_input) {
      node.add_input(add_number(DType::int64, {1}, 0));
    } else {
      onnx::AttributeProto& axes = *node.add_attribute();
      axes.set_name("axes");
      axes.set_type(onnx::AttributeProto::INTS);
      axes.add_ints(0);
    }
    return node.output(0);
  }

  // A body takes the turn's number, the condition and the carried values. It gives the condition, the carried values,
  // and values that are stacked over the turns.
  void unroll_loop(size_t index, int64_t turns) {
    const onnx::NodeProto& loop = proto(index);
    const onnx::GraphProto& body = body_of(loop, turns);
    if (body.input_size() < 2 || body.input_size() != loop.input_size() || body.output_size() <= loop.output_size())
      fail_runtime("the body of '{}' does not fit its node", loop.name());
    Renames renames = add_weights(body);
    std::vector<std::string> carried(loop.input().begin() + 2, loop.input().end());
    std::vector<std::vector<std::string>> stacks(static_cast<size_t>(body.output_size()) - 1);
    renames[body.input(1).name()] = add_number(DType::boolean, {}, 1);
    for (int64_t turn = 0; turn < turns; ++turn) {
      renames[body.input(0).name()] = add_number(DType::int64, {}, turn);
      for (size_t i = 0; i < carried.size(); ++i) renames[body.input(static_cast<int>(i) + 2).name()] = carried[i];
      const auto results = add_body(body, renames, index, fmt::format("turn {}", turn + 1));
      for (size_t i = 0; i < stacks.size(); ++i) {
        if (i < carried.size()) carried[i] = results[i + 1];
        if (i >= carried.size()) stacks[i].push_back(with_first_axis(index, results[i + 1]));
      }
    }
    for (size_t i = 0; std::cmp_less(i, loop.output_size()); ++i) {
      const std::string& output = loop.output(static_cast<int>(i));
      if (output.empty()) continue;
      if (i < carried.size()) add_glue(index, "Identity", {carried[i]}, output);
      if (i >= carried.size()) set_attribute(add_glue(index, "Concat", stacks[i], output), "axis", 0);
    }
  }

  const Model& model_;
  Storage storage_;
  std::set<std::string> tensor_names_;
  std::set<std::string> node_names_;
  size_t serial_ = 0;
};

}  // namespace

bool has_body(const Node& node) { return node.domain.empty() && (node.op == "If" || node.op == "Loop"); }

std::optional<Model> path_finder(const Model& model) {
  NodeSet nodes = live_nodes(model);
  std::erase_if(nodes, [&](size_t index) { return !has_body(model.nodes()[index]); });
  if (nodes.empty()) return std::nullopt;
  Storage storage = model.storage();
  onnx::GraphProto& graph = *storage.proto.mutable_graph();
  std::vector<Port> outputs;
  for (const size_t index : nodes) {
    onnx::NodeProto& node = *graph.mutable_node(static_cast<int>(index));
    const bool is_if = node.op_type() == "If";
    const Port& port = outputs.emplace_back(path_output(index), is_if ? DType::boolean : DType::int64);
    if (is_if) {
      add_identity(graph, model.nodes()[index].inputs.at(0), port.name);
      continue;
    }
    // The numbers of the turns become one more stacked output.
    node.add_output(port.name);
    for_each_subgraph(node, [&](onnx::GraphProto& body) {
      if (body.input().empty()) fail_runtime("the body of '{}' has no inputs", node.name());
      add_identity(body, body.input(0).name(), port.name + ".turn");
      write_port({.name = port.name + ".turn", .dtype = DType::int64}, *body.add_output());
    });
  }
  const Model marked(std::move(storage));
  return cut(marked, boundary_between(marked, {}, names_of(outputs)).nodes, marked.inputs(), outputs);
}

Paths paths_from(const Model& model, const Tensors& path_finder_outputs) {
  Paths paths;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    const Tensor* shown = has_body(model.nodes()[i]) ? find(path_finder_outputs, path_output(i)) : nullptr;
    if (shown == nullptr) continue;
    const bool is_if = model.nodes()[i].op == "If";
    paths[i] = is_if ? int64_t{shown->size() > 0 && item(*shown, 0) != 0} : static_cast<int64_t>(shown->size());
  }
  return paths;
}

Model with_bodies_inlined(const Model& model, const Paths& paths) { return BodyInliner(model, paths).finish(); }

size_t inlined_size(const Model& model, size_t node, int64_t path) {
  const onnx::NodeProto& proto = model.storage().proto.graph().node(static_cast<int>(node));
  return static_cast<size_t>(body_of(proto, path).node_size() * (proto.op_type() == "Loop" ? path : 1));
}

}  // namespace twinrun::graph
