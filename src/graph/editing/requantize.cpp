#include "graph/editing/requantize.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "graph/operators.h"

namespace twinrun::graph {
namespace {

// Rounding leaves a stored value half a step from the real one. A quarter more allows for the arithmetic of converters.
constexpr double most_steps_off = 0.75;
// Converters to fp16 clamp the smallest weights, which changes far less than this share of their norm.
constexpr double most_float_error = 1e-4;
// Scales are products of float32 numbers, and are equal if they are this close.
constexpr double scale_precision = 1e-5;

// Where the integers of a quantized constant lie, with their parameters.
struct StoredIntegers {
  Operand values;
  Operand scale;
  Operand zero_point;
  int64_t axis = 0;
};

std::optional<Tensor> value_at(const Draft& draft, Operand operand) {
  const std::vector<std::string>& inputs = draft.node(operand.node).inputs;
  return operand.input < inputs.size() ? draft.model().constant(inputs[operand.input]) : std::nullopt;
}

std::optional<size_t> producer_at(const Draft& draft, Operand operand, std::string_view op) {
  const std::vector<std::string>& inputs = draft.node(operand.node).inputs;
  const auto producer = operand.input < inputs.size() ? draft.model().producer(inputs[operand.input]) : std::nullopt;
  return producer && draft.node(*producer).op == op ? producer : std::nullopt;
}

// Dynamic quantization multiplies the integer sums, a few nodes later, by the product of the two scales.
std::optional<Operand> scale_after(const Draft& draft, size_t node) {
  for (int step = 0; step < 3 && draft.node(node).op != "Mul"; ++step) {
    const std::vector<size_t>& readers = draft.model().consumers(draft.node(node).outputs.at(0));
    if (readers.size() != 1) return std::nullopt;
    node = readers.front();
  }
  for (const size_t side : {0, 1}) {
    const auto product = producer_at(draft, {node, side}, "Mul");
    for (const size_t factor : {0, 1}) {
      if (product && value_at(draft, {*product, factor})) return Operand{*product, factor};
    }
  }
  return std::nullopt;
}

std::optional<StoredIntegers> integers_at(const Draft& draft, Operand operand) {
  if (const auto reader = producer_at(draft, operand, "DequantizeLinear"))
    return StoredIntegers{
        {*reader, 0}, {*reader, 1}, {*reader, 2}, static_cast<int64_t>(draft.number(*reader, "axis", 1))};
  const size_t node = operand.node;
  const std::string& op = draft.node(node).op;
  const int64_t axis = op.find("Conv") != op.npos || draft.number(node, "transB", 0) != 0 ? 0 : -1;
  if (requantizes(draft.node(node)) || op == "DynamicQuantizeMatMul")
    return StoredIntegers{operand, {node, operand.input + 1}, {node, operand.input + 2}, axis};
  if (op == "MatMulIntegerToFloat") return StoredIntegers{operand, {node, 3}, {node, 5}, axis};
  const auto scale = op == "MatMulInteger" || op == "ConvInteger" ? scale_after(draft, node) : std::nullopt;
  return scale ? std::optional(StoredIntegers{operand, *scale, {node, 3}, axis}) : std::nullopt;
}

// Keeps the type and the shape of what is there.
void store(Draft& draft, Operand operand, const Tensor& present, const std::vector<double>& values) {
  const Tensor wanted = from_doubles(present.dtype(), present.shape(), values);
  if (!identical(wanted, present)) draft.set_input(operand, draft.constant(wanted));
}

struct Requantized {
  bool changed = false;
  std::vector<double> scales;
};

// The integers of one channel, or one block, of a weight.
struct Grid {
  double lowest = 0;
  double highest = 0;
  bool is_symmetric = false;
  double zero_point = 0;
  double scale = 1;

  void cover(double low, double high) {
    const double reach = std::min(highest - zero_point, zero_point - lowest);
    scale = is_symmetric ? std::max(-low, high) / reach : (high - low) / (highest - lowest);
    if (!(scale > 0)) scale = 1;
    if (!is_symmetric) zero_point = std::clamp(std::round(lowest - low / scale), lowest, highest);
  }
  double quantize(double value) const {
    return std::clamp(std::nearbyint(value / scale) + zero_point, lowest, highest);
  }
};

Grid grid_of(DType dtype, const std::vector<double>& integers, const std::vector<double>& zero_points) {
  const Quantization whole{.dtype = dtype};
  const double middle = std::ceil((whole.lowest() + whole.highest()) / 2);
  Grid grid{whole.lowest(), whole.highest(), std::ranges::count(zero_points, middle) == std::ssize(zero_points),
            middle};
  // Weights that were kept to 7 bits, so that kernels do not saturate, stay so.
  const auto [least, most] = std::ranges::minmax(integers);
  const double half = (middle - grid.lowest) / 2;
  if (least >= middle - half && most <= middle + half) {
    grid.lowest = middle - half;
    grid.highest = middle + half;
  }
  return grid;
}

std::optional<Requantized> requantize(Draft& draft, const StoredIntegers& stored, const Tensor& right) {
  const auto values = value_at(draft, stored.values);
  const auto scale = value_at(draft, stored.scale);
  const auto zero = value_at(draft, stored.zero_point);
  if (!values || !scale || values->shape() != right.shape() || right.size() == 0 || is_float(values->dtype()) ||
      item_size(values->dtype()) > 2 || (zero && zero->size() != scale->size()))
    return std::nullopt;
  const auto axis = static_cast<size_t>(stored.axis < 0 ? stored.axis + std::ssize(right.shape()) : stored.axis);
  if (scale->size() > 1 && (axis >= right.shape().size() || std::cmp_not_equal(right.shape()[axis], scale->size())))
    return std::nullopt;
  const AxisView view = scale->size() > 1 ? axis_view(right.shape(), axis) : AxisView{};
  const auto channel_of = [&](size_t i) { return i / view.inner % view.length; };

  const std::vector<double> reals = to_doubles(right);
  std::vector<double> integers = to_doubles(*values);
  std::vector<double> zeros = zero ? to_doubles(*zero) : std::vector<double>(view.length);
  Requantized result{.scales = to_doubles(*scale)};
  std::vector<double> lows(view.length);
  std::vector<double> highs(view.length);
  for (size_t i = 0; i < reals.size(); ++i) {
    const size_t c = channel_of(i);
    lows[c] = std::min(lows[c], reals[i]);
    highs[c] = std::max(highs[c], reals[i]);
    const double error = std::abs((integers[i] - zeros[c]) * result.scales[c] - reals[i]);
    result.changed = result.changed || !(error <= most_steps_off * result.scales[c]);
  }
  if (!result.changed) return result;
  // Kernels want int8 weights without an offset, so an offset there is taken for the fault.
  const bool is_signed = values->dtype() == DType::int8;
  std::vector<Grid> grids(view.length, grid_of(values->dtype(), integers, is_signed ? std::vector<double>{} : zeros));
  for (size_t c = 0; c < grids.size(); ++c) {
    grids[c].cover(lows[c], highs[c]);
    result.scales[c] = grids[c].scale;
    zeros[c] = grids[c].zero_point;
  }
  for (size_t i = 0; i < reals.size(); ++i) integers[i] = grids[channel_of(i)].quantize(reals[i]);
  store(draft, stored.values, *values, integers);
  store(draft, stored.scale, *scale, result.scales);
  if (zero) store(draft, stored.zero_point, *zero, zeros);
  return result;
}

// MatMulNBits holds each column of the weights in blocks, with several values in a byte, the first in the lowest bits.
bool repack(Draft& draft, size_t node, const Tensor& right) {
  const auto size = [&](const char* name) { return static_cast<size_t>(draft.number(node, name, 4)); };
  const auto [rows, columns, bits, block] = std::array{size("K"), size("N"), size("bits"), size("block_size")};
  const auto packed = value_at(draft, {node, 1});
  const auto scale = value_at(draft, {node, 2});
  const auto zero = value_at(draft, {node, 3});
  if (!packed || !scale || block == 0 || bits == 0 || 8 % bits != 0 || right.size() != rows * columns) return false;
  const size_t blocks = (rows + block - 1) / block;
  const size_t zero_bytes = (blocks * bits + 7) / 8;
  if (packed->size() * 8 != columns * blocks * block * bits || scale->size() != columns * blocks ||
      (zero && (zero->dtype() != DType::uint8 || zero->size() != columns * zero_bytes)))
    return false;
  const std::vector<double> reals = to_doubles(right);
  std::vector<double> bytes(packed->size());
  std::vector<double> scales(scale->size());
  std::vector<double> zeros(columns * zero_bytes);
  const auto put_bits = [](std::vector<double>& all, size_t bit, double value) {
    all[bit / 8] += std::ldexp(value, static_cast<int>(bit % 8));
  };
  const double levels = std::ldexp(1, static_cast<int>(bits));
  for (size_t i = 0; i < scales.size(); ++i) {
    const size_t column = i / blocks;
    const size_t first = i % blocks * block;
    std::vector<double> part;
    for (size_t row = first; row < std::min(first + block, rows); ++row) part.push_back(reals[row * columns + column]);
    const auto [low, high] = std::ranges::minmax(part);
    Grid grid{0, levels - 1, !zero, levels / 2};
    grid.cover(std::min(low, 0.0), std::max(high, 0.0));
    scales[i] = grid.scale;
    put_bits(zeros, column * zero_bytes * 8 + i % blocks * bits, grid.zero_point);
    for (size_t k = 0; k < part.size(); ++k) put_bits(bytes, (i * block + k) * bits, grid.quantize(part[k]));
  }
  store(draft, {node, 1}, *packed, bytes);
  store(draft, {node, 2}, *scale, scales);
  if (zero) store(draft, {node, 3}, *zero, zeros);
  return true;
}

Operand bias_of(const Draft& draft, size_t layer) {
  const std::string& op = draft.node(layer).op;
  return {layer, op == "QLinearConv" ? 8U : op == "QGemm" ? 6U : 2U};
}

// Integer kernels add the stored bias to their sums as it is, so its scale must be the product of the other two.
// Without `right`, the bias keeps the values that it stands for.
std::optional<bool> set_integer_bias(Draft& draft, size_t layer, const std::optional<Tensor>& right, double input_scale,
                                     const std::vector<double>& weight_scales) {
  const auto reader = producer_at(draft, bias_of(draft, layer), "DequantizeLinear");
  const Operand place = reader ? Operand{*reader, 0} : bias_of(draft, layer);
  const auto values = value_at(draft, place);
  if (!values || values->dtype() != DType::int32 || (right && right->size() != values->size()) ||
      (weight_scales.size() > 1 && weight_scales.size() != values->size()))
    return std::nullopt;
  // An integer operator has no scale for its bias but that product.
  const auto scale = value_at(draft, reader ? Operand{*reader, 1} : Operand{layer, 4});
  const auto factor = value_at(draft, {layer, 1});
  if (!scale || (!reader && !factor)) return std::nullopt;
  std::vector<double> scales = weight_scales;
  for (double& each : scales) each *= input_scale;
  std::vector<double> integers = to_doubles(*values);
  bool changed = false;
  for (size_t i = 0; i < integers.size(); ++i) {
    const double present = item(*scale, i % scale->size()) * (reader ? 1 : item(*factor, 0));
    const double wanted = scales[i % scales.size()];
    const double exact = (right ? item(*right, i) : integers[i] * present) / wanted;
    changed = changed || std::abs(present / wanted - 1) > scale_precision ||
              std::abs(exact - integers[i]) > 1 + scale_precision * std::abs(exact);
    integers[i] = std::nearbyint(exact);
  }
  if (!changed) return false;
  store(draft, place, *values, integers);
  if (reader && scale->size() == scales.size()) store(draft, {*reader, 1}, *scale, scales);
  return true;
}

std::optional<Quantization> input_quantization(const Draft& draft, size_t layer) {
  const size_t reader = producer_at(draft, {layer, 0}, "DequantizeLinear").value_or(layer);
  return quantization_read_by(draft.model(), reader, draft.node(reader).inputs.at(0));
}

bool is_same(const Quantization& a, const Quantization& b) {
  return a.scale == b.scale && a.zero_point == b.zero_point;
}

// Passes new parameters from a quantizer on to the nodes after it.
class ParameterFlow {
 public:
  ParameterFlow(Draft& draft, const Quantization& old, const Quantization& wanted)
      : draft_(draft), old_(old), wanted_(wanted) {}

  bool changed() const { return changed_; }

  void from_quantizer(size_t node) {
    const Node& writer = draft_.node(node);
    set({node, written_scale_input(writer)}, old_);
    follow(writer.outputs.at(0));
  }

 private:
  void set(Operand scale, const Quantization& present) {
    if (is_same(present, wanted_)) return;
    changed_ = true;
    draft_.set_input(scale, draft_.scalar(value_at(draft_, scale)->dtype(), wanted_.scale));
    draft_.set_input({scale.node, scale.input + 1}, draft_.scalar(wanted_.dtype, wanted_.zero_point));
  }

  void follow(const std::string& tensor) {
    const Model& model = draft_.model();
    for (const size_t index : model.consumers(tensor)) {
      const Node& reader = draft_.node(index);
      const auto place = static_cast<size_t>(std::ranges::find(reader.inputs, tensor) - reader.inputs.begin());
      if (const auto read = quantization_read_by(model, index, tensor)) set({index, place + 1}, *read);
      if (place != 0) continue;
      const auto written = reader.op == "QuantizeLinear" ? quantization_written_by(model, index) : std::nullopt;
      if (written && is_same(*written, old_)) from_quantizer(index);
      if (applies_weights(model, index)) rescale_bias(index);
      if (reader.op == "DequantizeLinear" || reader.op == "MaxPool" ||
          (only_rearranges(reader) && reader.op != "Concat"))
        std::ranges::for_each(reader.outputs, [&](const std::string& output) { follow(output); });
    }
  }

  void rescale_bias(size_t layer) {
    const auto weights = integers_at(draft_, {layer, weight_input(draft_.node(layer))});
    const auto scales = weights ? value_at(draft_, weights->scale) : std::nullopt;
    if (scales && input_quantization(draft_, layer) &&
        set_integer_bias(draft_, layer, std::nullopt, wanted_.scale, to_doubles(*scales)).value_or(false))
      changed_ = true;
  }

  Draft& draft_;
  Quantization old_;
  Quantization wanted_;
  bool changed_ = false;
};

}  // namespace

size_t weight_input(const Node& layer) { return requantizes(layer) ? 3 : 1; }

bool restore_constant(Draft& draft, Operand operand, const Tensor& values) {
  if (const auto stored = integers_at(draft, operand))
    return requantize(draft, *stored, values).value_or(Requantized{}).changed;
  const Operand reader = operand;
  while (const auto cast = producer_at(draft, operand, "Cast")) operand = {*cast, 0};
  const auto present = value_at(draft, operand);
  if (!present || present->shape() != values.shape() || is_float(present->dtype()) != is_float(values.dtype()))
    return false;
  const Tensor wanted = astype(values, present->dtype());
  const auto is_zero = [](const Tensor& tensor) {
    return std::ranges::all_of(to_doubles(tensor), [](double value) { return value == 0; });
  };
  if (is_zero(wanted) && !is_zero(values)) {
    // An epsilon that fp16 turns into zero would give NaN. Only a node that computes in the original's type can have
    // it.
    if (draft.model().port(draft.node(reader.node).inputs[reader.input]).dtype != values.dtype()) return false;
    draft.set_input(reader, draft.constant(values));
    return true;
  }
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!std::isfinite(item(wanted, i))) continue;
    error += std::pow(item(wanted, i) - item(*present, i), 2);
    size += std::pow(item(wanted, i), 2);
  }
  if (error <= most_float_error * most_float_error * size) return false;
  draft.set_input(operand, draft.constant(wanted));
  return true;
}

std::vector<std::string> restore_layer(Draft& draft, size_t layer, const Tensor& weights,
                                       const std::optional<Tensor>& bias) {
  const Node& node = draft.node(layer);
  const Operand operand{layer, weight_input(node)};
  const Tensor laid_out = draft.number(layer, "transB", 0) != 0 ? transpose(weights, {1, 0}) : weights;
  const auto stored = integers_at(draft, operand);
  const auto integers = stored ? requantize(draft, *stored, laid_out) : std::nullopt;
  std::vector<std::string> changed;
  if (stored                     ? integers && integers->changed
      : node.op == "MatMulNBits" ? repack(draft, layer, weights)
                                 : restore_constant(draft, operand, laid_out))
    changed.emplace_back("weights");
  if (!bias || !(is_matmul_or_conv(node) || node.op == "QLinearConv" || node.op == "QGemm")) return changed;
  const auto input = input_quantization(draft, layer);
  const auto as_integers =
      input && integers ? set_integer_bias(draft, layer, bias, input->scale, integers->scales) : std::nullopt;
  if (as_integers ? *as_integers : is_matmul_or_conv(node) && restore_constant(draft, bias_of(draft, layer), *bias))
    changed.emplace_back("bias");
  return changed;
}

bool set_quantization(Draft& draft, size_t quantizer, const Quantization& wanted) {
  const auto old = quantization_written_by(draft.model(), quantizer);
  if (!old) return false;
  ParameterFlow flow(draft, *old, wanted);
  flow.from_quantizer(quantizer);
  return flow.changed();
}

Quantization covering(Quantization present, double low, double high) {
  Grid grid = grid_of(present.dtype, {-INFINITY}, {present.zero_point});
  // A range that begins at zero may stand for a Relu that the converter removed.
  grid.cover(present.lowest() == 0 ? 0 : std::min(low, 0.0), std::max(high, 0.0));
  present.scale = static_cast<float>(grid.scale);
  present.zero_point = grid.zero_point;
  return present;
}

}  // namespace twinrun::graph
