#include "graph/weight_steps.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "core/number_format.h"
#include "core/text.h"
#include "formats/onnx_tensor.h"
#include "graph/dequantize.h"
#include "graph/operators.h"
#include "graph/quantized.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

constexpr size_t most_read_weights = 8192;

// Packed weights are not read. Those of an unknown format get no allowance, and the format is named.
double usual_steps_of(const std::string& format) {
  const NumberFormat* known = find_number_format(format);
  return known != nullptr ? known->usual_steps() : 0;
}

// The format that a QuantizeLinear writes, if that is none whose size in steps can be measured.
std::string narrow_format_written_by(const Model& model, const Node& quantizer) {
  const NumberFormat* format = format_written_by(model, quantizer);
  return format != nullptr && (!format->is_integer() || format->bits < 8) ? std::string(format->name) : "";
}

// The mean over evenly spaced elements, each of which `term` is given with its index.
double sampled_mean(const Tensor& values, const std::function<double(double, size_t)>& term) {
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < values.size(); i += (values.size() / most_read_weights) | 1, ++count)
    sum += term(item(values, i), i);
  return count > 0 ? sum / count : 0;
}

double size_in_steps(const Tensor& values, const std::function<double(double, size_t)>& in_steps) {
  return std::sqrt(sampled_mean(values, [&](double value, size_t i) { return std::pow(in_steps(value, i), 2); }));
}

// For float weights that the graph itself quantizes.
double steps_written_by(const Model& model, const Node& quantizer) {
  if (const std::string format = narrow_format_written_by(model, quantizer); !format.empty())
    return usual_steps_of(format);
  const auto weights = model.constant(quantizer.inputs.at(0));
  const auto scales = model.constant(quantizer.inputs.at(1));
  if (!weights || !scales || scales->size() == 0) return 0;
  const int64_t axis = quantizer.attributes.contains("axis") ? std::stoll(quantizer.attributes.at("axis")) : 1;
  const int64_t rank = std::max<int64_t>(std::ssize(weights->shape()), 1);
  const size_t run =
      scales->size() == 1 ? 1 : axis_view(weights->shape(), static_cast<size_t>((axis + rank) % rank)).inner;
  return size_in_steps(*weights,
                       [&](double value, size_t i) { return value / item(*scales, i / run % scales->size()); });
}

// The tensor that this one's elements were picked from.
std::string picked_from(const Model& model, std::string tensor) {
  for (auto maker = model.producer(tensor); maker; maker = model.producer(tensor)) {
    const Node& made_by = model.nodes()[*maker];
    if (!only_rearranges(made_by) && made_by.op != "Gather") break;
    tensor = made_by.inputs.at(0);
  }
  return tensor;
}

// `reader` takes `tensor`, which is picked from a constant, as integers.
double steps_read_by(const Model& model, size_t reader, const std::string& tensor) {
  const Node& node = model.nodes()[reader];
  if (packs_weights(node)) return usual_steps_of(packed_format(model, node));
  const std::string stored = picked_from(model, tensor);
  if (const auto maker = model.producer(stored); maker && model.nodes()[*maker].op == "QuantizeLinear")
    return steps_written_by(model, model.nodes()[*maker]);
  const auto integers = model.constant(stored);
  // A Tensor holds every integer type of whole bytes. A bias of int32 is as good as exact.
  if (!integers) return usual_steps_of(model.stored_type(stored));
  if (is_float(integers->dtype()) || item_size(integers->dtype()) > 2) return 0;
  // Where the zero point is not at hand, the weights of a matrix are taken to lie around it.
  const double middle =
      integers->shape().size() > 1 ? sampled_mean(*integers, [](double value, size_t) { return value; }) : 0;
  const double zero = quantization_read_by(model, reader, tensor).value_or(Quantization{1, middle}).zero_point;
  return size_in_steps(*integers, [&](double value, size_t) { return value - zero; });
}

void visit_graphs(const onnx::GraphProto& graph, const std::function<void(const onnx::GraphProto&)>& visit) {
  visit(graph);
  for (const onnx::NodeProto& node : graph.node())
    for_each_subgraph(node, [&](const onnx::GraphProto& body) { visit_graphs(body, visit); });
}

// A hash of each tensor of codes that the nodes of this graph read, wherever in the model it is stored.
std::set<size_t> hashes_of_codes(const Model& model, const onnx::GraphProto& graph) {
  std::set<std::string> read;
  visit_graphs(graph, [&](const onnx::GraphProto& each) {
    for (const onnx::NodeProto& node : each.node()) read.insert(node.input().begin(), node.input().end());
  });
  std::set<size_t> hashes;
  visit_graphs(model.storage().proto.graph(), [&](const onnx::GraphProto& each) {
    for (const onnx::TensorProto& tensor : each.initializer()) {
      const NumberFormat* format =
          read.contains(tensor.name()) ? find_number_format(onnx_type_name(tensor.data_type())) : nullptr;
      if (format == nullptr || !format->is_quantized()) continue;
      const auto extent = model.storage().extents.find(tensor.name());
      std::string bytes = extent == model.storage().extents.end()
                              ? tensor.raw_data()
                              : extent->second.file->read(extent->second.offset, extent->second.size);
      for (const int32_t byte : tensor.int32_data()) bytes += static_cast<char>(byte);
      hashes.insert(std::hash<std::string>()(bytes));
    }
  });
  return hashes;
}

}  // namespace

double weight_in_steps(const Model& model, size_t node, const std::set<std::string>& shapes) {
  const Node& reader = model.nodes()[node];
  const std::vector<size_t> as_integers = quantized_weight_inputs(reader);
  // The rows of a table may be looked up as integers.
  if (reader.op == "Gather" && model.is_constant(reader.inputs.at(0)) && quantization_of(model, reader.outputs.front()))
    return steps_read_by(model, node, reader.inputs[0]);
  double coarsest = 0;
  for (size_t input = 0; input < reader.inputs.size(); ++input) {
    const std::string& name = reader.inputs[input];
    // Rows of a table may be picked by the length alone, as those of positions are. Only the table is followed back.
    const bool is_fixed =
        model.is_constant(name) || (shapes.contains(name) && (input == 0 || !shapes.contains(reader.outputs.front())));
    const auto maker = is_fixed ? model.producer(name) : std::nullopt;
    const bool is_stored = std::ranges::count(as_integers, input) > 0 && model.is_constant(picked_from(model, name));
    const double steps = is_stored ? steps_read_by(model, node, name)
                         : maker   ? weight_in_steps(model, *maker, shapes)
                                   : 0;
    if (steps > 0 && (coarsest == 0 || steps < coarsest)) coarsest = steps;
  }
  return coarsest;
}

std::set<std::string> narrow_formats(const Model& model) {
  std::set<std::string> formats;
  visit_graphs(model.storage().proto.graph(), [&](const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      // The last holds powers of two, as the scales of the MX formats.
      if (tensor.data_type() > onnx::TensorProto::BFLOAT16 && tensor.data_type() != onnx::TensorProto::FLOAT8E8M0)
        formats.insert(onnx_type_name(tensor.data_type()));
    }
    for (const onnx::NodeProto& node : graph.node()) {
      if (packs_weights({.op = node.op_type()})) formats.insert(packed_format(model, read_node(node)));
    }
  });
  return formats;
}

bool lets_kernels_round(const Model& model) {
  bool lets = false;
  visit_graphs(model.storage().proto.graph(), [&](const onnx::GraphProto& graph) {
    // A DequantizeLinear may be fused with its product into such a kernel.
    for (const onnx::NodeProto& node : graph.node())
      lets = lets || node.op_type() == "DequantizeLinear" ||
             (node.op_type() == "MatMulNBits" && integer_attribute(read_node(node), "accuracy_level", 0) > 1);
  });
  return lets;
}

bool has_weights_of(const Model& part, const Model& whole) {
  return std::ranges::includes(hashes_of_codes(whole, whole.storage().proto.graph()),
                               hashes_of_codes(part, part.storage().proto.graph()));
}

bool branches_share_weights(const Model& model) {
  return std::ranges::all_of(model.storage().proto.graph().node(), [&](const onnx::NodeProto& node) {
    std::vector<std::set<size_t>> branches;
    for_each_subgraph(node, [&](const onnx::GraphProto& body) { branches.push_back(hashes_of_codes(model, body)); });
    return branches.size() != 2 || std::ranges::includes(branches[0], branches[1]) ||
           std::ranges::includes(branches[1], branches[0]);
  });
}

std::string unknown_number_format(const Model& model) {
  for (const std::string& name : narrow_formats(model)) {
    if (find_number_format(name) == nullptr) return name;
  }
  return "";
}

}  // namespace twinrun::graph
