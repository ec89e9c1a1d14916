#include "graph/facts.h"

#include "core/arrays.h"
#include "core/number_format.h"
#include "core/onnx_types.h"
#include "core/rounding.h"
#include "core/text.h"
#include "graph/cut.h"
#include "graph/operators.h"
#include "graph/storage.h"
#include "graph/weight_steps.h"

namespace twinrun::graph {
namespace {

void visit_nodes(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                 const std::function<void(const onnx::NodeProto&)>& visit) {
  for (const onnx::NodeProto& node : nodes) {
    visit(node);
    for_each_subgraph(node, [&](const onnx::GraphProto& subgraph) { visit_nodes(subgraph.node(), visit); });
  }
}

void visit_all_nodes(const Model& model, const std::function<void(const onnx::NodeProto&)>& visit) {
  visit_nodes(model.storage().proto.graph().node(), visit);
  for (const auto& function : model.storage().proto.functions()) visit_nodes(function.node(), visit);
}

// The operators inside If, Loop and Scan, without their inputs. A merged decoder has all its layers there.
std::vector<Node> nodes_in_bodies(const Model& model) {
  std::vector<Node> found;
  const auto add = [&](const onnx::NodeProto& inner) { found.push_back({.op = inner.op_type()}); };
  for (const onnx::NodeProto& node : model.storage().proto.graph().node())
    for_each_subgraph(node, [&](const onnx::GraphProto& body) { visit_nodes(body.node(), add); });
  return found;
}

void coarsen(std::optional<Precision>& precision, std::optional<DType> dtype) {
  if (dtype && is_float(*dtype)) precision = std::max(precision.value_or(Precision::fp64), precision_of(*dtype));
}

std::optional<DType> cast_target(const Node& node) {
  if (node.op != "Cast" || !node.attributes.contains("to")) return std::nullopt;
  return from_onnx_type(static_cast<int>(parse_integer(node.attributes.at("to")).value_or(0)));
}

bool holds_word(std::string_view text, std::string_view word) {
  const auto joins = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '/'; };
  for (size_t at = text.find(word); at != text.npos && !word.empty(); at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || !joins(text[at - 1])) && (end == text.size() || !joins(text[end]))) return true;
  }
  return false;
}

std::optional<int64_t> gathered_rows(const Model& model, const Node& node) {
  const auto axes = model.port(node.inputs[0]).axes;
  if (!axes || axes->empty()) return std::nullopt;
  const int64_t axis = node.attributes.contains("axis") ? parse_integer(node.attributes.at("axis")).value_or(0) : 0;
  const int64_t rank = std::ssize(*axes);
  const int64_t rows = (*axes)[static_cast<size_t>((axis % rank + rank) % rank)].size;
  return rows > 0 ? std::optional(rows) : std::nullopt;
}

}  // namespace

Precision float_precision(const Model& model) {
  // A float type enters a graph at an input, a cast or a weight, so no inference is needed.
  std::optional<Precision> precision;
  for (const Port& port : model.inputs()) coarsen(precision, port.dtype);
  for (const Port& port : model.outputs()) coarsen(precision, port.dtype);
  std::map<std::string, std::optional<DType>> weights;
  for (const auto& tensor : model.storage().proto.graph().initializer())
    weights[tensor.name()] = from_onnx_type(tensor.data_type());
  for (const size_t index : live_nodes(model)) {
    const Node& node = model.nodes()[index];
    coarsen(precision, cast_target(node));
    for (const std::string& input : node.inputs) {
      if (weights.contains(input)) coarsen(precision, weights[input]);
    }
  }
  return precision.value_or(Precision::fp32);
}

bool is_quantized(const Model& model) {
  const auto makes_integers = [](const Node& node) { return quantizes(node) || requantizes(node); };
  return std::ranges::any_of(live_nodes(model), [&](size_t index) { return makes_integers(model.nodes()[index]); }) ||
         std::ranges::any_of(nodes_in_bodies(model), makes_integers);
}

uint64_t weight_bytes(const Model& model) {
  uint64_t bytes = 0;
  for (const onnx::TensorProto& tensor : model.storage().proto.graph().initializer()) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) bytes += model.storage().extents.at(tensor.name()).size;
  }
  return bytes;
}

Precision weight_precision(const Model& model) {
  std::set<std::string> used;
  std::optional<Precision> precision;
  const auto raise_to = [&](Precision other) { precision = std::max(precision.value_or(other), other); };
  std::vector<Node> nodes = nodes_in_bodies(model);
  for (const size_t index : boundary_between(model, {}, names_of(model.outputs())).nodes)
    nodes.push_back(model.nodes()[index]);
  for (const Node& node : nodes) {
    if (node.op == "DequantizeLinear") raise_to(Precision::int8);
    used.insert(node.reads.begin(), node.reads.end());
  }
  for (const auto& tensor : model.storage().proto.graph().initializer()) {
    if (!used.contains(tensor.name())) continue;
    coarsen(precision, from_onnx_type(tensor.data_type()));
  }
  for (const std::string& name : narrow_formats(model)) {
    const NumberFormat* format = find_number_format(name);
    raise_to(format != nullptr ? format->precision : Precision::int4);
  }
  return precision.value_or(Precision::fp32);
}

std::vector<std::string> unread_inputs(const Model& model) {
  std::vector<std::string> names = names_of(model.inputs());
  // A node whose result reaches no output does not count.
  const NodeSet live = live_nodes(model);
  const auto is_live = [&](size_t node) { return std::ranges::binary_search(live, node); };
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::any_of(model.consumers(name), is_live) || model.is_output(name);
  });
  return names;
}

bool has_randomness(const Model& model) {
  bool random = false;
  visit_all_nodes(model, [&](const onnx::NodeProto& node) {
    random = random || is_random({.op = node.op_type()});
    if (node.op_type() == "Dropout" && node.input_size() > 2 && !node.input(2).empty()) {
      const auto training = model.constant(node.input(2));
      random = random || !training || training->size() != 1 || item(*training, 0) != 0;
    }
  });
  return random;
}

std::map<std::string, size_t> count_operators(const Model& model) {
  std::map<std::string, size_t> counts;
  visit_all_nodes(model, [&](const onnx::NodeProto& node) {
    ++counts[node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type()];
  });
  return counts;
}

std::set<std::string> shape_tensors(const Model& model) {
  std::set<std::string> tensors;
  const auto is_known = [&](const std::string& read) { return tensors.contains(read) || model.is_constant(read); };
  for (const Node& node : model.nodes()) {
    if (!node.constant && !is_random(node) && (reads_shape_only(node) || std::ranges::all_of(node.reads, is_known))) {
      tensors.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return tensors;
}

bool is_feature_map(const Model& model, const std::string& tensor) {
  std::set<size_t> seen;
  for (std::vector<std::string> open = {tensor}; !open.empty();) {
    const auto producer = model.producer(open.back());
    open.pop_back();
    if (!producer || !seen.insert(*producer).second) continue;
    const Node& node = model.nodes()[*producer];
    if (is_spatial(node)) return true;
    if (!changes_axes(node)) std::ranges::copy(node.reads, std::back_inserter(open));
  }
  return false;
}

std::set<int64_t> whole_constants(const Model& model) {
  constexpr size_t longest_shape = 8;
  constexpr double largest = 1e6;
  std::set<int64_t> numbers;
  for (const size_t index : live_nodes(model)) {
    for (const std::string& read : model.nodes()[index].reads) {
      const auto axes = model.is_constant(read) ? model.port(read).axes : std::nullopt;
      if (!axes) continue;
      for (const Axis& axis : *axes) numbers.insert(axis.size);
      const bool is_small =
          axes->empty() || (axes->size() == 1 && std::cmp_less_equal(axes->front().size, longest_shape));
      const auto value = is_small ? model.constant(read) : std::nullopt;
      for (const double number : value ? to_doubles(*value) : std::vector<double>{}) {
        if (number == std::floor(number) && std::abs(number) < largest) numbers.insert(static_cast<int64_t>(number));
      }
    }
  }
  return numbers;
}

InputLimits input_limits(const Model& model, const std::string& input) {
  InputLimits limits;
  std::set<std::string> seen;
  for (std::vector<std::string> open = {input}; !open.empty();) {
    const std::string tensor = open.back();
    open.pop_back();
    if (!seen.insert(tensor).second) continue;
    for (const size_t index : model.consumers(tensor)) {
      const Node& node = model.nodes()[index];
      const bool second = node.inputs.size() > 1 && node.inputs[1] == tensor;
      if (second && (node.op == "Gather" || node.op == "GatherElements")) {
        if (const auto rows = gathered_rows(model, node))
          limits.index_bound = std::min(*rows, limits.index_bound.value_or(*rows));
      } else if (node.op == "Log" || node.op == "Sqrt" || node.op == "Reciprocal" || (second && node.op == "Div")) {
        limits.positive = true;
      } else if (only_rearranges(node) || node.op == "Cast") {
        open.insert(open.end(), node.outputs.begin(), node.outputs.end());
      }
    }
  }
  return limits;
}

std::string node_named_in(const Model& model, std::string_view message) {
  std::string best;
  int best_score = 0;
  size_t ties = 0;
  visit_all_nodes(model, [&](const onnx::NodeProto& node) {
    // Short names, such as "1" or "node", turn up in any message, so the operator must be there too.
    if (!holds_word(message, node.op_type())) return;
    const std::string& result = node.output().empty() ? node.name() : node.output(0);
    bool has_subgraph = false;
    for_each_subgraph(node, [&](const onnx::GraphProto&) { has_subgraph = true; });
    const bool named = holds_word(message, node.name()) || holds_word(message, result);
    const int score = 1 + (node.domain().empty() ? 0 : 1) + (named ? (has_subgraph ? 2 : 4) : 0);
    ties = score > best_score ? 0 : ties + (score == best_score ? 1 : 0);
    if (score > best_score) {
      best = node.name().empty() ? result : node.name();
      best_score = score;
    }
  });
  // If the message names only a standard operator that several nodes have, it could be about any of them.
  return best_score == 1 && ties > 0 ? "" : best;
}

}  // namespace twinrun::graph
