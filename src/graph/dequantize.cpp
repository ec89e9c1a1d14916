#include "graph/dequantize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arrays.h"
#include "core/number_format.h"
#include "core/text.h"
#include "formats/onnx_tensor.h"

namespace twinrun::graph {
namespace {

std::string input_at(const Node& node, size_t place) { return place < node.inputs.size() ? node.inputs[place] : ""; }

Tensor filled(const Shape& shape, float value) {
  Tensor tensor = Tensor::empty(DType::float32, shape);
  std::ranges::fill(tensor.mutable_values<float>(), value);
  return tensor;
}

// A scale or a zero point for each element of a tensor of that shape.
std::optional<Tensor> spread(const Tensor& parameters, const Shape& shape, const Scaling& scaling) {
  if (parameters.size() == 1) return filled(shape, parameters.values<float>()[0]);
  const int64_t axis = scaling.axis + (scaling.axis < 0 ? std::ssize(shape) : 0);
  if (axis < 0 || axis >= std::ssize(shape)) return std::nullopt;
  const AxisView view = axis_view(shape, static_cast<size_t>(axis));
  const auto block = static_cast<size_t>(std::max<int64_t>(scaling.block_size, 0));
  const size_t blocks = block > 0 ? (view.length + block - 1) / block : 0;
  if (parameters.size() != (block > 0 ? view.outer * blocks * view.inner : view.length)) return std::nullopt;
  Tensor result = Tensor::empty(DType::float32, shape);
  const std::span<const float> given = parameters.values<float>();
  float* next = result.mutable_values<float>().data();
  for (size_t outer = 0; outer < view.outer; ++outer) {
    for (size_t along = 0; along < view.length; ++along, next += view.inner) {
      if (block > 0) {
        std::copy_n(&given[(outer * blocks + along / block) * view.inner], view.inner, next);
      } else {
        std::fill_n(next, view.inner, given[along]);
      }
    }
  }
  return result;
}

std::optional<Dequantized> scaled(const Tensor& codes, const std::string& format, const Tensor& scales,
                                  const Tensor& zeros, const Scaling& scaling) {
  const auto each_scale = spread(scales, codes.shape(), scaling);
  auto values = spread(zeros, codes.shape(), scaling);
  if (!each_scale || !values) return std::nullopt;
  const std::span<float> result = values->mutable_values<float>();
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = (codes.values<float>()[i] - result[i]) * each_scale->values<float>()[i];
  return Dequantized{*values, format, *each_scale};
}

std::optional<Tensor> values_of(const Model& model, const std::string& tensor, float if_absent) {
  if (tensor.empty()) return filled({1}, if_absent);
  const auto found = dequantized(model, tensor);
  return found ? std::optional(found->values) : std::nullopt;
}

Scaling scaling_of(const Node& node) {
  return {input_at(node, 1), input_at(node, 2), integer_attribute(node, "axis", 1),
          integer_attribute(node, "block_size", 0)};
}

// The codes that a QuantizeLinear makes of float weights.
std::optional<Dequantized> quantized_by(const Model& model, const Node& node) {
  const Scaling scaling = scaling_of(node);
  const auto reals = values_of(model, node.inputs.at(0), 0);
  const auto given_scales = values_of(model, scaling.scales, 1);
  const auto given_zeros = values_of(model, scaling.zero_points, 0);
  const NumberFormat* format = format_written_by(model, node);
  if (!reals || !given_scales || !given_zeros || format == nullptr) return std::nullopt;
  const auto scales = spread(*given_scales, reals->shape(), scaling);
  auto codes = spread(*given_zeros, reals->shape(), scaling);
  if (!scales || !codes) return std::nullopt;
  const double count = std::ldexp(1.0, format->bits);
  const double low = !format->is_integer()                                ? -format->largest
                     : format->kind == NumberFormat::Kind::signed_integer ? -count / 2
                                                                          : 0;
  const double high = format->is_integer() ? low + count - 1 : format->largest;
  for (size_t i = 0; i < codes->size(); ++i) {
    float& code = codes->mutable_values<float>()[i];
    const double exact = reals->values<float>()[i] / scales->values<float>()[i];
    const double step = format->step_at(exact);
    code = static_cast<float>(std::clamp(std::nearbyint(exact / step) * step + code, low, high));
  }
  return Dequantized{*codes, std::string(format->name)};
}

std::optional<Dequantized> rearranged_by(const Model& model, const Node& node) {
  auto found = dequantized(model, node.inputs.at(0));
  if (!found) return std::nullopt;
  std::vector<size_t> axes(found->values.shape().size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (node.op == "Transpose" && axes.size() > 2) return std::nullopt;
  Shape shape;
  if (node.op != "Transpose") {
    for (const Axis& axis : model.port(node.outputs.front()).axes.value_or(std::vector<Axis>()))
      shape.push_back(axis.size);
    if (std::ranges::count(shape, -1) > 0 || element_count(shape) != found->values.size()) return std::nullopt;
  }
  for (Tensor* each : {&found->values, &found->scales}) {
    if (each->size() > 0) *each = node.op == "Transpose" ? transpose(*each, axes) : each->reshape(shape);
  }
  return found;
}

// The first `columns` of each row of codes that are packed into whole bytes.
std::optional<Tensor> packed_rows(const NumberFormat& format, const Tensor& bytes, int64_t rows, int64_t columns) {
  if (bytes.dtype() != DType::uint8 || rows <= 0 || 8 % format.bits != 0) return std::nullopt;
  const int64_t width = static_cast<int64_t>(bytes.size()) / rows * (8 / format.bits);
  if (columns <= 0 || columns > width) return std::nullopt;
  const Tensor all = unpack(format, bytes.values<uint8_t>(), {rows, width});
  const std::vector<int64_t> strides = {width * int64_t{sizeof(float)}, sizeof(float)};
  return columns == width ? all : Tensor::copy_of(DType::float32, {rows, columns}, all.data(), strides);
}

// MatMulNBits, and GatherBlockQuantized on bytes. Their zero points are packed too, or are floats, or lie midway.
std::optional<Dequantized> in_blocks(const Model& model, const Node& node, const NumberFormat& format) {
  const bool is_table = node.op == "GatherBlockQuantized";
  const auto bytes = model.constant(node.inputs.at(is_table ? 0 : 1));
  const auto scales = values_of(model, input_at(node, 2), 1);
  const int64_t block = integer_attribute(node, "block_size", 128);
  // With g_idx, the columns of a block do not lie side by side.
  if (!bytes || bytes->shape().empty() || !scales || block <= 0 || !input_at(node, 4).empty()) return std::nullopt;
  const int64_t rows = integer_attribute(node, "N", bytes->shape().front());
  const int64_t columns = integer_attribute(node, "K", bytes->shape().back() * 8 / format.bits);
  std::optional<Tensor> zeros = values_of(model, input_at(node, 3), std::ldexp(1.0F, format.bits - 1));
  if (const auto stored = model.constant(input_at(node, 3)); stored && stored->dtype() == DType::uint8)
    zeros = packed_rows(format, *stored, rows, (columns + block - 1) / block);
  const auto codes = packed_rows(format, *bytes, rows, columns);
  if (!codes || !zeros) return std::nullopt;
  return scaled(*codes, std::string(format.name), *scales, *zeros, {.axis = 1, .block_size = block});
}

// Its blocks run on from one row into the next, and each byte has its first code in the high bits.
std::optional<Dequantized> of_bitsandbytes(const Model& model, const Node& node, const NumberFormat& format) {
  const auto stored = model.constant(node.inputs.at(1));
  const auto scales = values_of(model, input_at(node, 2), 1);
  const Shape shape = {integer_attribute(node, "N", 0), integer_attribute(node, "K", 0)};
  if (!stored || !scales || stored->dtype() != DType::uint8) return std::nullopt;
  std::vector<uint8_t> bytes;
  for (const uint8_t byte : stored->values<uint8_t>()) bytes.push_back(static_cast<uint8_t>(byte << 4 | byte >> 4));
  auto found = scaled(unpack(format, bytes, {shape[0] * shape[1]}), std::string(format.name), *scales, filled({1}, 0),
                      {.block_size = integer_attribute(node, "block_size", 0)});
  if (found) found = {found->values.reshape(shape), found->format, found->scales.reshape(shape)};
  return found;
}

}  // namespace

int64_t integer_attribute(const Node& node, const std::string& name, int64_t otherwise) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? otherwise : parse_integer(found->second).value_or(otherwise);
}

std::optional<Dequantized> dequantized(const Model& model, const std::string& tensor) {
  if (const auto stored = model.constant_as_floats(tensor)) {
    const std::string type = model.stored_type(tensor);
    return Dequantized{*stored, type.empty() ? "float32" : type};
  }
  const auto maker = model.producer(tensor);
  if (!maker || !model.nodes()[*maker].constant) return std::nullopt;
  const Node& node = model.nodes()[*maker];
  if (node.op == "DequantizeLinear") return dequantized(model, node.inputs.at(0), scaling_of(node));
  if (node.op == "QuantizeLinear") return quantized_by(model, node);
  if (node.op == "Transpose" || node.op == "Reshape" || node.op == "Unsqueeze") return rearranged_by(model, node);
  if (node.op != "Cast" && node.op != "Identity") return std::nullopt;
  return dequantized(model, node.inputs.at(0));
}

std::optional<Dequantized> dequantized(const Model& model, const std::string& integers, const Scaling& scaling) {
  const auto codes = dequantized(model, integers);
  const auto scales = values_of(model, scaling.scales, 1);
  const auto zeros = values_of(model, scaling.zero_points, 0);
  if (!codes || !scales || !zeros) return std::nullopt;
  return scaled(codes->values, codes->format, *scales, *zeros, scaling);
}

const NumberFormat* format_written_by(const Model& model, const Node& quantizer) {
  constexpr int uint8_type = 2;
  const std::string zero_points = input_at(quantizer, 2);
  const auto stated = static_cast<int>(integer_attribute(quantizer, "output_dtype", 0));
  return find_number_format(zero_points.empty() ? onnx_type_name(stated != 0 ? stated : uint8_type)
                                                : model.stored_type(zero_points));
}

bool packs_weights(const Node& node) {
  return node.op == "MatMulNBits" || node.op == "MatMulBnb4" || node.op == "GatherBlockQuantized";
}

std::string packed_format(const Model& model, const Node& node) {
  if (node.op == "MatMulBnb4") return integer_attribute(node, "quant_type", 1) == 0 ? "fp4" : "nf4";
  const std::string type =
      node.op == "GatherBlockQuantized" && !node.inputs.empty() ? model.stored_type(node.inputs[0]) : "";
  return type.empty() || type == "uint8" ? "uint" + std::to_string(integer_attribute(node, "bits", 4)) : type;
}

std::optional<Dequantized> unpacked_weights(const Model& model, const Node& node) {
  const NumberFormat* format = find_number_format(packed_format(model, node));
  if (format == nullptr || integer_attribute(node, "gather_axis", 0) != 0) return std::nullopt;
  if (node.op == "MatMulBnb4") return of_bitsandbytes(model, node, *format);
  if (node.op == "MatMulNBits" || model.stored_type(node.inputs.at(0)) == "uint8")
    return in_blocks(model, node, *format);
  return dequantized(model, node.inputs[0],
                     {input_at(node, 2), input_at(node, 3), integer_attribute(node, "quantize_axis", 1),
                      integer_attribute(node, "block_size", 128)});
}

}  // namespace twinrun::graph
