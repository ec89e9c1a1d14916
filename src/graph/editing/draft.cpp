#include "graph/editing/draft.h"

#include <ranges>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/onnx_types.h"
#include "formats/onnx_tensor.h"
#include "graph/cut.h"
#include "graph/inference.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

using Names = std::set<std::string>;

void rename_inputs(onnx::NodeProto& node, const Renames& renames) {
  for (std::string& input : *node.mutable_input()) {
    if (renames.contains(input)) input = renames.at(input);
  }
  for_each_subgraph(node, [&](onnx::GraphProto& subgraph) {
    for (onnx::NodeProto& inner : *subgraph.mutable_node()) rename_inputs(inner, renames);
  });
}

void rename_result(onnx::GraphProto& graph, const std::string& from, const std::string& to) {
  for (onnx::NodeProto& node : *graph.mutable_node()) std::ranges::replace(*node.mutable_output(), from, to);
}

template <typename List, typename Predicate>
void remove_where(List& list, Predicate is_removed) {
  list.erase(std::remove_if(list.begin(), list.end(), is_removed), list.end());
}

const onnx::NodeProto& proto_of(const Model& model, size_t node) {
  return model.storage().proto.graph().node(static_cast<int>(node));
}

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, const std::string& name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

// The tensors that the model's outputs depend on, with the other results of their nodes.
Names needed_tensors(const Model& model) {
  Names needed;
  for (const Port& output : model.outputs()) needed.insert(output.name);
  for (const Node& node : std::views::reverse(model.nodes())) {
    if (std::ranges::none_of(node.outputs, [&](const std::string& output) { return needed.contains(output); }))
      continue;
    needed.insert(node.reads.begin(), node.reads.end());
    needed.insert(node.outputs.begin(), node.outputs.end());
  }
  return needed;
}

// What the nodes of another model need besides tensors.
void copy_definitions(const onnx::ModelProto& from, onnx::ModelProto& to, const onnx::NodeProto& node) {
  if (node.domain().empty()) return;
  for (const auto& opset : from.opset_import()) {
    if (opset.domain() == node.domain() &&
        std::ranges::count(to.opset_import(), opset.domain(), &onnx::OperatorSetIdProto::domain) == 0)
      *to.add_opset_import() = opset;
  }
  const auto is_called = [&](const onnx::FunctionProto& function) {
    return function.domain() == node.domain() && function.name() == node.op_type();
  };
  const auto function = std::ranges::find_if(from.functions(), is_called);
  if (function == from.functions().end() || std::ranges::any_of(to.functions(), is_called)) return;
  *to.add_functions() = *function;
  for (const onnx::NodeProto& inner : function->node()) copy_definitions(from, to, inner);
}

}  // namespace

Draft::Draft(Model model) : model_(std::move(model)), storage_(std::make_unique<Storage>(model_.storage())) {
  collect_names(storage_->proto.graph(), names_);
}

Draft::~Draft() = default;

int Draft::opset() const { return standard_opset(storage_->proto).value_or(0); }

double Draft::number(size_t node, const std::string& attribute, double otherwise) const {
  const onnx::AttributeProto* found = find_attribute(proto_of(model_, node), attribute);
  if (found == nullptr) return otherwise;
  return found->type() == onnx::AttributeProto::FLOAT ? found->f() : static_cast<double>(found->i());
}

Integers Draft::integers(size_t node, const std::string& attribute, Integers otherwise) const {
  const onnx::AttributeProto* found = find_attribute(proto_of(model_, node), attribute);
  return found == nullptr ? std::move(otherwise) : Integers(found->ints().begin(), found->ints().end());
}

std::string Draft::fresh(const std::string& stem) { return reserve_name(stem, names_); }

std::string Draft::add(const std::string& op, const std::vector<std::string>& inputs, const Attributes& attributes) {
  onnx::GraphProto& graph = *storage_->proto.mutable_graph();
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.set_name(fresh(stem_ + "_" + op));
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(fresh(node.name() + "_output"));
  for (const auto& [name, value] : attributes) set_attribute(static_cast<size_t>(graph.node_size() - 1), name, value);
  return *new_tensors_.insert(node.output(0)).first;
}

std::string Draft::constant(const Tensor& value) {
  onnx::TensorProto proto;
  to_proto({fresh(stem_ + "_constant"), value}, proto);
  add_initializer(storage_->proto, proto);
  return proto.name();
}

std::string Draft::constant(const Integers& values) {
  return constant(Tensor::copy_of(DType::int64, {std::ssize(values)}, values.data()));
}

std::string Draft::scalar(DType dtype, double value) { return constant(from_doubles(dtype, {}, std::vector{value})); }

std::string Draft::cast(const std::string& tensor, DType dtype) {
  return add("Cast", {tensor}, {{"to", int64_t{to_onnx_type(dtype)}}});
}

std::string Draft::copy_from(const Model& other, const std::string& tensor, const Renames& given) {
  std::vector<std::string> known;
  std::ranges::copy(std::views::keys(given), std::back_inserter(known));
  const Boundary part = boundary_between(other, known, {tensor});
  for (const std::string& input : part.inputs) {
    if (!given.contains(input)) fail_runtime("no tensor of the test model stands for the reference's '{}'", input);
  }
  Renames renames = given;
  const Storage& source = other.storage();
  const auto copy_weight = [&](const std::string& name) {
    const auto weight = std::ranges::find(source.proto.graph().initializer(), name, &onnx::TensorProto::name);
    if (weight == source.proto.graph().initializer().end() || renames.contains(name)) return;
    const auto ours = model_.constant(name);
    const auto theirs = ours ? other.constant(name) : std::nullopt;
    if (theirs && identical(*ours, *theirs)) return;
    onnx::TensorProto copied = *weight;
    copied.set_name(renames[name] = fresh(name));
    if (source.extents.contains(name)) storage_->extents[copied.name()] = source.extents.at(name);
    add_initializer(storage_->proto, copied);
  };
  for (const size_t index : part.nodes) {
    std::ranges::for_each(other.nodes()[index].reads, copy_weight);
    onnx::NodeProto& node = *storage_->proto.mutable_graph()->add_node() = proto_of(other, index);
    copy_definitions(source.proto, storage_->proto, node);
    rename_inputs(node, renames);
    for (std::string& output : *node.mutable_output()) {
      if (output.empty()) continue;
      const std::string name = *new_tensors_.insert(fresh(output)).first;
      renames[std::exchange(output, name)] = name;
    }
    const std::string wanted = node.name();
    node.set_name(fresh(wanted.empty() ? stem_ + "_" + node.op_type() : wanted));
    wanted_names_[node.name()] = wanted;
  }
  return renames.contains(tensor) ? renames.at(tensor) : tensor;
}

void Draft::set_input(Operand operand, const std::string& tensor) {
  onnx::NodeProto& node = *storage_->proto.mutable_graph()->mutable_node(static_cast<int>(operand.node));
  while (std::cmp_less_equal(node.input_size(), operand.input)) node.add_input("");
  node.set_input(static_cast<int>(operand.input), tensor);
  while (node.input_size() > 0 && node.input().rbegin()->empty()) node.mutable_input()->RemoveLast();
}

void Draft::remove_attribute(size_t node, const std::string& name) {
  remove_where(*storage_->proto.mutable_graph()->mutable_node(static_cast<int>(node))->mutable_attribute(),
               [&](const onnx::AttributeProto& attribute) { return attribute.name() == name; });
}

void Draft::set_attribute(size_t node, const std::string& name, const Attribute& value) {
  remove_attribute(node, name);
  onnx::AttributeProto& attribute =
      *storage_->proto.mutable_graph()->mutable_node(static_cast<int>(node))->add_attribute();
  attribute.set_name(name);
  if (const auto* whole = std::get_if<int64_t>(&value)) {
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(*whole);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.set_type(onnx::AttributeProto::STRING);
    attribute.set_s(*text);
  } else {
    attribute.set_type(onnx::AttributeProto::INTS);
    for (const int64_t each : std::get<Integers>(value)) attribute.add_ints(each);
  }
}

void Draft::copy_operator(size_t node, const Model& other, size_t other_node) {
  const onnx::NodeProto& theirs = proto_of(other, other_node);
  onnx::NodeProto& ours = *storage_->proto.mutable_graph()->mutable_node(static_cast<int>(node));
  ours.set_op_type(theirs.op_type());
  if (ours.domain() != theirs.domain()) ours.set_domain(theirs.domain());
  *ours.mutable_attribute() = theirs.attribute();
  copy_definitions(other.storage().proto, storage_->proto, ours);
}

void Draft::read_instead(const Renames& renames) {
  for (size_t i = 0; i < model_.nodes().size(); ++i)
    rename_inputs(*storage_->proto.mutable_graph()->mutable_node(static_cast<int>(i)), renames);
}

std::string Draft::detach(const std::string& tensor) {
  std::string name = *new_tensors_.insert(fresh(tensor + "_inner")).first;
  rename_result(*storage_->proto.mutable_graph(), tensor, name);
  return name;
}

void Draft::define(const std::string& tensor, const std::string& value) {
  onnx::GraphProto& graph = *storage_->proto.mutable_graph();
  const bool is_new = new_tensors_.erase(value) > 0;
  if (!is_new && model_.is_output(tensor)) return define(tensor, add("Identity", {value}));
  if (is_new) rename_result(graph, value, tensor);
  std::erase_if(replaced_, [&](const Renames& each) { return each.contains(tensor); });
  if (!is_new) replaced_.push_back({{tensor, value}});
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_new) rename_inputs(node, {{value, tensor}});
    // A later change is made with the model's own names, and so may read such a tensor again.
    for (const Renames& each : replaced_) rename_inputs(node, each);
  }
}

void Draft::forget_shape(const std::string& tensor, const std::optional<std::vector<Axis>>& axes) {
  onnx::GraphProto& graph = *storage_->proto.mutable_graph();
  const Names later = computed_from(model_, tensor);
  remove_where(*graph.mutable_value_info(), [&](const auto& value) { return later.contains(value.name()); });
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    if (output.name() != tensor || !axes) continue;
    Port port = read_port(output);
    port.axes = axes;
    output.clear_type();
    write_port(port, output);
  }
}

Model Draft::finish() const {
  const Model whole(*storage_);
  const Names needed = needed_tensors(whole);
  // What was unused before is not this draft's to remove, and it keeps what it reads.
  Names kept = needed;
  const Names needed_before = needed_tensors(model_);
  for (const Node& each : model_.nodes()) {
    if (each.outputs.empty() || needed_before.contains(each.outputs.front())) continue;
    kept.insert(each.outputs.begin(), each.outputs.end());
    kept.insert(each.reads.begin(), each.reads.end());
  }
  for (const Node& each : std::views::reverse(whole.nodes())) {
    if (std::ranges::any_of(each.outputs, [&](const std::string& output) { return kept.contains(output); })) {
      kept.insert(each.reads.begin(), each.reads.end());
      kept.insert(each.outputs.begin(), each.outputs.end());
    }
  }
  for (const auto& weight : model_.storage().proto.graph().initializer()) {
    if (!needed_before.contains(weight.name())) kept.insert(weight.name());
  }
  const auto is_unused = [&](const onnx::NodeProto& each) {
    return std::ranges::none_of(each.output(), [&](const std::string& output) { return kept.contains(output); });
  };

  Storage result = *storage_;
  onnx::GraphProto& graph = *result.proto.mutable_graph();
  const auto first_added = graph.mutable_node()->begin() + std::ssize(model_.nodes());
  std::map<std::string, std::string> freed;  // From the name of a removed node to its operator.
  for (auto each = graph.mutable_node()->begin(); each != first_added; ++each) {
    if (is_unused(*each) && !each->name().empty()) freed[each->name()] = each->op_type();
  }
  for (const bool by_name : {true, false}) {
    for (auto each = first_added; each != graph.mutable_node()->end(); ++each) {
      if (!wanted_names_.contains(each->name()) || is_unused(*each)) continue;
      const auto old = by_name ? freed.find(wanted_names_.at(each->name()))
                               : std::ranges::find(freed, each->op_type(), [](const auto& it) { return it.second; });
      if (old != freed.end()) each->set_name(freed.extract(old).key());
    }
  }
  remove_where(*graph.mutable_node(), is_unused);
  const auto is_gone = [&](const auto& named) { return !kept.contains(named.name()); };
  remove_where(*graph.mutable_initializer(), is_gone);
  remove_where(*graph.mutable_value_info(), is_gone);
  remove_where(*graph.mutable_input(),
               [&](const auto& input) { return whole.is_constant(input.name()) && is_gone(input); });
  return Model(std::move(result));
}

std::vector<std::string> nodes_not_in(const Model& model, const Model& other) {
  std::set<std::string> known;
  // A result that only has a new name is no change to its node.
  const auto identity = [](const Model& graph, size_t index) {
    onnx::NodeProto node = proto_of(graph, index);
    node.clear_output();
    return node.SerializeAsString();
  };
  for (size_t i = 0; i < other.nodes().size(); ++i) known.insert(identity(other, i));
  std::vector<std::string> names;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    if (!known.contains(identity(model, i))) names.push_back(model.nodes()[i].name);
  }
  return names;
}

void save_as_read(const Model& model, const fs::path& path) {
  model.files().size() < 2 ? model.save(path) : write_with_second_file(model.storage(), path);
}

}  // namespace twinrun::graph
