#include "graph/whole_pairs.h"

#include <set>

#include "graph/cut.h"
#include "graph/quantized.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

// A pair with several readers is left alone, since a runtime may not fuse it in the whole model either.
bool is_inside_signed_pair(const Model& model, const std::string& tensor) {
  const auto writer = model.producer(tensor);
  if (!writer || model.nodes()[*writer].op != "QuantizeLinear" || model.consumers(tensor).size() != 1) return false;
  const Node& reader = model.nodes()[model.consumers(tensor).front()];
  const auto written = quantization_written_by(model, *writer);
  return written && written->dtype == DType::int8 && reader.op == "DequantizeLinear" &&
         model.consumers(reader.outputs.at(0)).size() == 1;
}

// Dequantizes and quantizes again, with the domain, the scale and the zero point of `like`. Two negations stand
// between, or the runtime would remove the round trip.
void add_round_trip(onnx::GraphProto& graph, const onnx::NodeProto& like, const std::string& from,
                    const std::string& to) {
  const auto add = [&](const char* op, const std::string& input, const std::string& output) {
    onnx::NodeProto& node = *graph.add_node();
    node.set_op_type(op);
    node.add_input(input);
    node.add_output(output);
    return &node;
  };
  onnx::NodeProto* first = add("DequantizeLinear", from, "twinrun.real." + to);
  add("Neg", first->output(0), "twinrun.negated." + to);
  add("Neg", "twinrun.negated." + to, "twinrun.restored." + to);
  for (onnx::NodeProto* node : {first, add("QuantizeLinear", "twinrun.restored." + to, to)}) {
    node->set_domain(like.domain());
    for (const int parameter : {1, 2}) node->add_input(like.input(parameter));
  }
}

}  // namespace

Model with_whole_pairs(const Model& isolated, const Model& whole) {
  std::set<std::string> outputs;
  std::set<std::string> inputs;
  for (const Port& port : isolated.outputs()) {
    if (!is_inside_signed_pair(whole, port.name)) continue;
    outputs.insert(port.name);
    inputs.insert(fed_name(port.name));
  }
  if (outputs.empty()) return isolated;
  Storage storage = isolated.storage();
  onnx::GraphProto& graph = *storage.proto.mutable_graph();
  google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
  nodes.Swap(graph.mutable_node());
  for (onnx::NodeProto& node : nodes) {
    if (node.input_size() > 2 && inputs.contains(node.input(0))) {
      const std::string again = "twinrun.again." + node.input(0);
      add_round_trip(graph, node, node.input(0), again);
      node.set_input(0, again);
    }
    onnx::NodeProto& added = *graph.add_node();
    added = node;
    if (node.output_size() == 1 && outputs.contains(node.output(0))) {
      added.set_output(0, "twinrun.first." + node.output(0));
      add_round_trip(graph, node, added.output(0), node.output(0));
    }
  }
  return Model(std::move(storage));
}

}  // namespace twinrun::graph
