#include "graph/weight_variants.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/arrays.h"
#include "formats/onnx_tensor.h"
#include "graph/operators.h"
#include "graph/quantized.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

// Changes the weights of one copy of a model.
class WeightEditor {
 public:
  explicit WeightEditor(const Model& model) : model_(model), storage_(model.storage()) {}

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

  const Model& model_;
  Storage storage_;
};

}  // namespace

Model with_unsigned_weights(const Model& model, bool in_qdq) { return WeightEditor(model).made_unsigned(in_qdq); }

}  // namespace twinrun::graph
