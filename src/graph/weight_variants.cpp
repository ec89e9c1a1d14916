#include "graph/weight_variants.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/random.h"
#include "formats/onnx_tensor.h"
#include "graph/operators.h"
#include "graph/quantized.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

// Follows a constant back through transposes and the like, to the tensor that is stored or quantized.
std::string stored_source(const Model& model, std::string tensor) {
  for (auto node = model.producer(tensor); node && only_rearranges(model.nodes()[*node]); node = model.producer(tensor))
    tensor = model.nodes()[*node].inputs.at(0);
  return tensor;
}

// The initializers and the values of Constant nodes, by name.
std::map<std::string, onnx::TensorProto*> stored_tensors(onnx::GraphProto& graph) {
  std::map<std::string, onnx::TensorProto*> stored;
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) stored[tensor.name()] = &tensor;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() == "Constant" && node.attribute_size() == 1 && node.attribute(0).has_t())
      stored[node.output(0)] = node.mutable_attribute(0)->mutable_t();
  }
  return stored;
}

// Changes the weights of one copy of a model.
class WeightEditor {
 public:
  WeightEditor(const Model& model, uint64_t seed)
      : model_(model),
        storage_(model.storage()),
        stored_(stored_tensors(*storage_.proto.mutable_graph())),
        random_(seed) {}

  Model dithered() && {
    for (const Node& node : model_.nodes()) {
      for (const size_t input : quantized_weight_inputs(node)) {
        if (input < node.inputs.size()) dither(stored_source(model_, node.inputs[input]), node);
      }
    }
    return Model(std::move(storage_));
  }

  Model made_unsigned(bool in_qdq) && {
    // For each operator, the inputs that hold its weights and their zero point.
    std::multimap<std::string, std::pair<size_t, size_t>> places = {
        {"QLinearConv", {3, 5}},   {"QLinearMatMul", {3, 5}},        {"QGemm", {3, 5}},
        {"MatMulInteger", {1, 3}}, {"MatMulIntegerToFloat", {1, 5}}, {"DynamicQuantizeMatMul", {1, 3}},
        {"QAttention", {1, 7}},    {"DynamicQuantizeLSTM", {1, 9}},  {"DynamicQuantizeLSTM", {2, 11}}};
    if (in_qdq) places.insert({"DequantizeLinear", {0, 2}});
    for (size_t index = 0; index < model_.nodes().size(); ++index) {
      for (auto [found, end] = places.equal_range(model_.nodes()[index].op); found != end; ++found)
        make_unsigned(index, found->second.first, found->second.second);
    }
    return Model(std::move(storage_));
  }

 private:
  // The node gets copies of its own, since other nodes may share the weights or the zero point.
  void make_unsigned(size_t index, size_t weights, size_t zero_point) {
    const Node& node = model_.nodes()[index];
    if (zero_point >= node.inputs.size()) return;
    // No kernel takes int8 activations with uint8 weights.
    const auto input_zero = requantizes(node) ? model_.constant(node.inputs[2]) : std::nullopt;
    if (input_zero ? input_zero->dtype() == DType::int8
                   : weights > 0 && model_.port(node.inputs[0]).dtype == DType::int8)
      return;
    // Where the graph quantizes float weights itself, the zero point of that node sets their type.
    const std::string& stored = node.inputs[weights];
    const auto maker = model_.is_constant(stored) ? model_.producer(stored) : std::nullopt;
    const bool is_made = maker && model_.nodes()[*maker].op == "QuantizeLinear" && model_.consumers(stored).size() == 1;
    const std::array<Input, 2> inputs = {is_made ? Input{*maker, 2} : Input{index, weights}, Input{index, zero_point}};
    if (!std::ranges::all_of(inputs, [&](Input input) { return signed_constant(input).has_value(); })) return;
    for (const Input input : inputs) shift_to_unsigned(input, signed_constant(input).value_or(Tensor()));
    if (is_made) storage_.proto.mutable_graph()->clear_value_info();
  }

  struct Input {
    size_t node = 0;
    size_t place = 0;
  };

  std::optional<Tensor> signed_constant(Input input) const {
    const std::vector<std::string>& names = model_.nodes()[input.node].inputs;
    auto value = input.place < names.size() ? model_.constant(names[input.place]) : std::nullopt;
    return value && value->dtype() == DType::int8 ? value : std::nullopt;
  }

  void shift_to_unsigned(Input input, const Tensor& values) {
    Tensor shifted = Tensor::copy_of(DType::uint8, values.shape(), values.data());
    for (uint8_t& value : shifted.mutable_values<uint8_t>()) value ^= 0x80;  // It adds 128.
    onnx::TensorProto proto;
    to_proto({fmt::format("twinrun.unsigned.{}.{}", input.node, input.place), shifted}, proto);
    add_initializer(storage_.proto, proto);
    storage_.proto.mutable_graph()
        ->mutable_node(static_cast<int>(input.node))
        ->set_input(static_cast<int>(input.place), proto.name());
  }

  // Each tensor is changed once, even if several nodes read it.
  onnx::TensorProto* take(const std::string& name) {
    const auto entry = stored_.extract(name);
    if (!entry) return nullptr;
    if (const auto extent = storage_.extents.extract(name)) {
      entry.mapped()->clear_data_location();
      entry.mapped()->clear_external_data();
      entry.mapped()->set_raw_data(extent.mapped().file->read(extent.mapped().offset, extent.mapped().size));
    }
    return entry.mapped();
  }

  void dither(const std::string& name, const Node& reader) {
    const auto producer = model_.producer(name);
    const Node* maker = producer ? &model_.nodes()[*producer] : nullptr;
    if (maker != nullptr && maker->op == "QuantizeLinear" && maker->constant) return coarsen_scale(maker->inputs.at(1));
    onnx::TensorProto* tensor = take(name);
    if (tensor == nullptr) return;
    const int type = tensor->data_type();
    if (type == onnx::TensorProto::INT4 || type == onnx::TensorProto::UINT4) return flip_lowest_bits(*tensor, 4);
    if (type != onnx::TensorProto::INT8 && type != onnx::TensorProto::UINT8) return;
    const bool is_packed = reader.op == "MatMulNBits" || reader.op == "GatherBlockQuantized";
    const int packed_bits = reader.attributes.contains("bits") ? std::stoi(reader.attributes.at("bits")) : 4;
    flip_lowest_bits(*tensor, is_packed ? std::clamp(packed_bits, 1, 8) : 8);
  }

  // Flipping the lowest bit moves an integer by exactly one step, and never out of its range. Doing that to a third of
  // the values gives the variance of an error that is uniform within one step, as the noise of activations has.
  void flip_lowest_bits(onnx::TensorProto& tensor, int bits) {
    // In a tensor this small a third might be none, so all its values move.
    constexpr size_t few_bytes = 16;
    const bool flips_all = tensor.raw_data().size() + static_cast<size_t>(tensor.int32_data_size()) <= few_bytes;
    // Each byte of a random number decides on one value.
    uint64_t draws = 0;
    size_t drawn = 0;
    const auto mask = [&] {
      int flips = 0;
      for (int bit = 0; bit < 8; bit += bits) {
        draws = drawn++ % sizeof draws == 0 ? random_.next() : draws >> 8;
        flips |= static_cast<int>(flips_all || (draws & 0xff) < 256 / 3) << bit;
      }
      return flips;
    };
    if (tensor.has_raw_data()) {
      for (char& byte : *tensor.mutable_raw_data()) byte = static_cast<char>(byte ^ mask());
    }
    for (int32_t& value : *tensor.mutable_int32_data()) value ^= mask();
  }

  // Float weights that the graph itself quantizes have no integers to flip. A somewhat larger scale rounds them anew.
  void coarsen_scale(const std::string& name) {
    const auto scale = model_.constant(name);
    onnx::TensorProto* tensor = scale ? take(name) : nullptr;
    if (tensor == nullptr) return;
    std::vector<double> values = to_doubles(*scale);
    for (double& value : values) value *= 1.5 + random_.uniform() / 2;
    const std::string own_name = tensor->name();
    tensor->Clear();
    to_proto({own_name, from_doubles(scale->dtype(), scale->shape(), values)}, *tensor);
  }

  const Model& model_;
  Storage storage_;
  std::map<std::string, onnx::TensorProto*> stored_;
  Random random_;
};

}  // namespace

Model with_dithered_weights(const Model& model, uint64_t seed) { return WeightEditor(model, seed).dithered(); }

Model with_unsigned_weights(const Model& model, bool in_qdq) { return WeightEditor(model, 0).made_unsigned(in_qdq); }

}  // namespace twinrun::graph
