#include "graph/weight_steps.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/operators.h"
#include "graph/quantized.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

// The usual size of a 4-bit weight in steps. Such weights are packed, and are not read.
// python/twinrun/workers/traces.py has the same.
constexpr double int4_weight_in_steps = 2.5;
constexpr size_t most_read_weights = 8192;

std::string bits_of(const Node& node) { return node.attributes.contains("bits") ? node.attributes.at("bits") : "4"; }

// The root mean square of evenly spaced elements, each of which `in_steps` is given with its index.
double size_in_steps(const Tensor& values, const std::function<double(double, size_t)>& in_steps) {
  double squares = 0;
  double count = 0;
  for (size_t i = 0; i < values.size(); i += (values.size() / most_read_weights) | 1, ++count)
    squares += std::pow(in_steps(item(values, i), i), 2);
  return count > 0 ? std::sqrt(squares / count) : 0;
}

double mean_of(const Tensor& values) {
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < values.size(); i += (values.size() / most_read_weights) | 1, ++count) sum += item(values, i);
  return count > 0 ? sum / count : 0;
}

// For float weights that the graph itself quantizes.
double steps_written_by(const Model& model, const Node& quantizer) {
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
  if ((node.op == "MatMulNBits" || node.op == "GatherBlockQuantized") && bits_of(node) == "4")
    return int4_weight_in_steps;
  const std::string stored = picked_from(model, tensor);
  if (const auto maker = model.producer(stored); maker && model.nodes()[*maker].op == "QuantizeLinear")
    return steps_written_by(model, model.nodes()[*maker]);
  const auto integers = model.constant(stored);
  // A Tensor holds every integer type of whole bytes. A bias of int32 is as good as exact.
  if (!integers) return int4_weight_in_steps;
  if (is_float(integers->dtype()) || item_size(integers->dtype()) > 2) return 0;
  // Where the zero point is not at hand, the weights of a matrix are taken to lie around it.
  const double middle = integers->shape().size() > 1 ? mean_of(*integers) : 0;
  const double zero = quantization_read_by(model, reader, tensor).value_or(Quantization{1, middle}).zero_point;
  return size_in_steps(*integers, [&](double value, size_t) { return value - zero; });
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

std::string unknown_number_format(const Model& model) {
  for (const Node& node : model.nodes()) {
    if (node.op == "MatMulBnb4") return "the 4-bit floats of MatMulBnb4";
    if (node.op == "MatMulNBits" && bits_of(node) != "4" && bits_of(node) != "8") return bits_of(node) + "-bit weights";
  }
  for (const onnx::TensorProto& tensor : model.storage().proto.graph().initializer()) {
    const int type = tensor.data_type();
    if (type > onnx::TensorProto::BFLOAT16 && type != onnx::TensorProto::INT4 && type != onnx::TensorProto::UINT4)
      return lowercase(onnx::TensorProto::DataType_Name(static_cast<onnx::TensorProto::DataType>(type)));
  }
  return "";
}

}  // namespace twinrun::graph
