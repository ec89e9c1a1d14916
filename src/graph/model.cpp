#include "graph/model.h"

#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/number_format.h"
#include "core/onnx_types.h"
#include "core/text.h"
#include "formats/onnx_tensor.h"
#include "graph/inference.h"
#include "graph/operators.h"
#include "graph/storage.h"

namespace twinrun::graph {

struct Model::Index {
  Storage storage;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::unordered_map<std::string, const onnx::TensorProto*> initializers;
  std::unordered_map<std::string, size_t> producers;
  std::unordered_map<std::string, std::vector<size_t>> consumers;
  std::unordered_set<std::string> constants;
  std::unordered_set<std::string> output_names;
  std::once_flag inferred;
  std::unordered_map<std::string, Port> ports;

  // An initializer, or the tensor of a Constant node. Null if it is neither.
  const onnx::TensorProto* stored(const std::string& tensor) const {
    if (const auto found = initializers.find(tensor); found != initializers.end()) return found->second;
    const auto maker = producers.find(tensor);
    if (maker == producers.end()) return nullptr;
    const onnx::NodeProto& node = storage.proto.graph().node(static_cast<int>(maker->second));
    if (node.op_type() == "Identity") return stored(node.input(0));
    return node.op_type() == "Constant" && node.attribute_size() == 1 && node.attribute(0).has_t()
               ? &node.attribute(0).t()
               : nullptr;
  }
};

namespace {

// Sorts the nodes topologically, and keeps the file's order where that is valid.
std::vector<size_t> topological_order(const std::vector<Node>& nodes) {
  std::unordered_map<std::string, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) producers[output] = i;
  }
  std::vector<size_t> waits(nodes.size());
  std::vector<std::vector<size_t>> followers(nodes.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& read : nodes[i].reads) {
      if (const auto found = producers.find(read); found != producers.end()) {
        followers[found->second].push_back(i);
        ++waits[i];
      }
    }
    if (waits[i] == 0) ready.insert(i);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const size_t follower : followers[order.back()]) {
      if (--waits[follower] == 0) ready.insert(follower);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (waits[i] > 0)
      fail_input("the graph has a cycle, at or before node '{}'. Export the model again", nodes[i].name);
  }
  return order;
}

onnx::TensorProto with_own_data(onnx::TensorProto proto, const Storage& storage) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    const Extent& extent = storage.extents.at(proto.name());
    proto.clear_data_location();
    proto.set_raw_data(extent.file->read(extent.offset, extent.size));
  }
  return proto;
}

std::optional<Tensor> value_of_constant_node(const onnx::NodeProto& node) {
  if (node.op_type() != "Constant" || node.attribute_size() != 1) return std::nullopt;
  const onnx::AttributeProto& value = node.attribute(0);
  if (value.has_t() && from_onnx_type(value.t().data_type())) return from_proto(value.t(), node.name());
  if (value.name() == "value_float") return from_doubles(DType::float32, {}, std::vector<double>{value.f()});
  if (value.name() == "value_floats")
    return Tensor::copy_of(DType::float32, {value.floats_size()}, value.floats().data());
  if (value.name() == "value_ints") return Tensor::copy_of(DType::int64, {value.ints_size()}, value.ints().data());
  const int64_t number = value.i();
  if (value.name() == "value_int") return Tensor::copy_of(DType::int64, {}, &number);
  return std::nullopt;
}

}  // namespace

Model Model::load(const fs::path& path) { return Model(read_storage(path)); }

Model::Model(Storage storage) : index_(std::make_shared<Index>()) {
  Index& index = *index_;
  index.storage = std::move(storage);
  onnx::GraphProto& graph = *index.storage.proto.mutable_graph();
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    index.initializers[tensor.name()] = &tensor;
    index.constants.insert(tensor.name());
  }
  for (const auto& tensor : graph.sparse_initializer()) index.constants.insert(tensor.values().name());
  for (const auto& input : graph.input()) {
    if (!is_constant(input.name())) index.inputs.push_back(read_port(input));
  }
  for (const auto& output : graph.output()) {
    index.outputs.push_back(read_port(output));
    index.output_names.insert(output.name());
  }

  std::vector<Node> unordered;
  for (const onnx::NodeProto& node : graph.node()) unordered.push_back(read_node(node));
  google::protobuf::RepeatedPtrField<onnx::NodeProto> ordered;
  for (const size_t from : topological_order(unordered)) {
    ordered.Add(std::move(*graph.mutable_node(static_cast<int>(from))));
    Node& node = index.nodes.emplace_back(std::move(unordered[from]));
    node.constant =
        !is_random(node) && std::ranges::all_of(node.reads, [&](const auto& read) { return is_constant(read); });
    for (const std::string& read : node.reads) index.consumers[read].push_back(index.nodes.size() - 1);
    for (const std::string& output : node.outputs) {
      index.producers[output] = index.nodes.size() - 1;
      if (node.constant) index.constants.insert(output);
    }
  }
  graph.mutable_node()->Swap(&ordered);
}

void Model::save(const fs::path& path) const { write_storage(storage(), path); }

const Storage& Model::storage() const { return index_->storage; }
const std::vector<Node>& Model::nodes() const { return index_->nodes; }
const std::vector<Port>& Model::inputs() const { return index_->inputs; }
const std::vector<Port>& Model::outputs() const { return index_->outputs; }
std::vector<fs::path> Model::files() const { return storage().files; }
bool Model::is_constant(const std::string& tensor) const { return index_->constants.contains(tensor); }
bool Model::is_output(const std::string& tensor) const { return index_->output_names.contains(tensor); }

Port Model::port(const std::string& tensor) const {
  std::call_once(index_->inferred, [&] {
    onnx::ModelProto inferred = storage().proto;
    infer_shapes(inferred);
    const onnx::GraphProto& graph = inferred.graph();
    for (const auto* values : {&graph.value_info(), &graph.output(), &graph.input()}) {
      for (const auto& value : *values) index_->ports[value.name()] = read_port(value);
    }
    for (const onnx::TensorProto& weight : graph.initializer()) {
      std::vector<Axis> axes;
      for (const int64_t size : weight.dims()) axes.push_back({.size = size});
      index_->ports[weight.name()] = {.name = weight.name(), .dtype = from_onnx_type(weight.data_type()), .axes = axes};
    }
  });
  const auto found = index_->ports.find(tensor);
  return found == index_->ports.end() ? Port{.name = tensor} : found->second;
}

std::optional<size_t> Model::producer(const std::string& tensor) const {
  const auto found = index_->producers.find(tensor);
  if (found == index_->producers.end()) return std::nullopt;
  return found->second;
}

const std::vector<size_t>& Model::consumers(const std::string& tensor) const {
  static const std::vector<size_t> none;
  const auto found = index_->consumers.find(tensor);
  return found == index_->consumers.end() ? none : found->second;
}

std::optional<Tensor> Model::constant(const std::string& tensor) const {
  if (const auto node = producer(tensor)) {
    if (nodes()[*node].op == "Identity" && nodes()[*node].constant) return constant(nodes()[*node].inputs.at(0));
    return value_of_constant_node(storage().proto.graph().node(static_cast<int>(*node)));
  }
  const onnx::TensorProto* proto = index_->stored(tensor);
  if (proto == nullptr || !from_onnx_type(proto->data_type())) return std::nullopt;
  return from_proto(with_own_data(*proto, storage()), "weight '" + tensor + "'");
}

std::optional<Tensor> Model::constant_as_floats(const std::string& tensor) const {
  if (const auto value = constant(tensor)) return astype(*value, DType::float32);
  const NumberFormat* format = find_number_format(stored_type(tensor));
  if (format == nullptr) return std::nullopt;
  const onnx::TensorProto proto = with_own_data(*index_->stored(tensor), storage());
  std::vector<uint8_t> bytes(proto.raw_data().begin(), proto.raw_data().end());
  for (const int32_t byte : proto.int32_data()) bytes.push_back(static_cast<uint8_t>(byte));
  return unpack(*format, bytes, {proto.dims().begin(), proto.dims().end()});
}

std::string Model::stored_type(const std::string& tensor) const {
  const onnx::TensorProto* proto = index_->stored(tensor);
  return proto != nullptr ? onnx_type_name(proto->data_type()) : "";
}

std::map<std::string, std::string> Model::metadata() const {
  std::map<std::string, std::string> found;
  for (const auto& entry : storage().proto.metadata_props()) found[entry.key()] = entry.value();
  return found;
}

std::map<std::string, std::string> Model::properties() const {
  const onnx::ModelProto& proto = storage().proto;
  std::vector<std::string> opsets;
  for (const auto& opset : proto.opset_import()) {
    opsets.push_back(fmt::format("{} {}", opset.domain().empty() ? "ai.onnx" : opset.domain(), opset.version()));
  }
  size_t parameters = 0;
  for (const auto& tensor : proto.graph().initializer())
    parameters += element_count({tensor.dims().begin(), tensor.dims().end()});
  uint64_t bytes = 0;
  for (const fs::path& file : files()) bytes += fs::file_size(file);
  return {{"ir_version", std::to_string(proto.ir_version())},
          {"opsets", join(opsets, ", ")},
          {"producer", proto.producer_name() + " " + proto.producer_version()},
          {"nodes", std::to_string(nodes().size())},
          {"parameters", std::to_string(parameters)},
          {"size", fmt::format("{} in {}", bytes_text(bytes), counted(files().size(), "file"))}};
}

}  // namespace twinrun::graph
