// Inserts Q/DQ (QuantizeLinear and DequantizeLinear) pairs, and stores the weights as integers.
#include <cmath>

#include "core/arrays.h"
#include "core/fail.h"
#include "graph/editor.h"
#include "graph/operators.h"
#include "graph/placement.h"

namespace twinrun::graph {
namespace {

// A scale must not be zero, even for a tensor of zeros. A bias's scale is the product of two scales, and with this
// minimum it is still a normal float.
constexpr double smallest_scale = 0x1p-60;

// The scale of an activation, and the initializers that hold its scale and zero point.
struct QuantParams {
  float scale = 1;
  std::string scale_name;
  std::string zero_name;
};

size_t channel_axis(const Node& node) {
  const bool is_transposed = node.attributes.contains("transB") && node.attributes.at("transB") != "0";
  return node.op == "Conv" || is_transposed ? 0 : 1;
}

// Calls visit(index, channel) for every element.
template <typename Visit>
void for_each_weight(const AxisView& view, Visit visit) {
  for (size_t outer = 0, index = 0; outer < view.outer; ++outer) {
    for (size_t channel = 0; channel < view.length; ++channel) {
      for (size_t inner = 0; inner < view.inner; ++inner) visit(index++, channel);
    }
  }
}

// Copies a model node by node, and quantizes what the placement chose.
class Int8Writer {
 public:
  Int8Writer(const Model& model, const Placement& placement, const Ranges& ranges, const PrecisionPlan& plan)
      : model_(model),
        placement_(placement),
        ranges_(ranges),
        symmetric_(plan.symmetric),
        largest_weight_((1 << (plan.weight_bits - 1)) - 1),
        editor_(model) {}

  Model write() {
    for (size_t i = 0; i < model_.nodes().size(); ++i) {
      onnx::NodeProto node = editor_.original(i);
      if (placement_.is_int8[i] && is_matmul_or_conv(model_.nodes()[i])) quantize_weights(model_.nodes()[i], node);
      for (std::string& input : *node.mutable_input()) {
        if (placement_.quantized_reads.contains({i, input})) input = add_qdq(input);
      }
      editor_.add(std::move(node));
    }
    return editor_.finish();
  }

 private:
  const QuantParams& params_of(const std::string& tensor) {
    if (placement_.params_from.contains(tensor)) return params_of(placement_.params_from.at(tensor));
    if (params_.contains(tensor)) return params_.at(tensor);
    // The range includes zero, which must be represented exactly because padding and Relu produce it.
    const double low = std::min(ranges_.at(tensor).low, 0.0);
    const double high = std::max(ranges_.at(tensor).high, 0.0);
    const double step = symmetric_ ? std::max(-low, high) / 127 : (high - low) / 255;
    const double scale = step > 0 ? std::max(step, smallest_scale) : 1.0 / 255;
    const double zero = symmetric_ ? 0 : std::round(-low / scale);
    return params_[tensor] = {
               static_cast<float>(scale),
               editor_.add_constant(tensor + "_scale", from_doubles(DType::float32, {}, {&scale, 1})),
               editor_.add_constant(tensor + "_zero",
                                    from_doubles(symmetric_ ? DType::int8 : DType::uint8, {}, {&zero, 1}))};
  }

  std::string add_qdq(const std::string& tensor) {
    if (dequantized_.contains(tensor)) return dequantized_.at(tensor);
    const QuantParams& params = params_of(tensor);
    const std::string quantized = editor_.fresh(tensor + "_steps");
    const std::string result = editor_.fresh(tensor + "_rounded");
    editor_.add("QuantizeLinear", {tensor, params.scale_name, params.zero_name}, quantized);
    editor_.add("DequantizeLinear", {quantized, params.scale_name, params.zero_name}, result);
    return dequantized_[tensor] = result;
  }

  std::string add_dequantized(const std::string& name, const Tensor& quantized, const std::vector<float>& scales,
                              size_t axis) {
    const Shape channels = {std::ssize(scales)};
    const std::string result = editor_.fresh(name + "_rounded");
    const std::vector<std::string> inputs = {
        editor_.add_constant(name + "_steps", quantized),
        editor_.add_constant(name + "_scale", Tensor::copy_of(DType::float32, channels, scales.data())),
        editor_.add_constant(name + "_zero",
                             from_doubles(quantized.dtype(), channels, std::vector<double>(scales.size())))};
    set_attribute(editor_.add("DequantizeLinear", inputs, result), "axis", static_cast<int64_t>(axis));
    return result;
  }

  // The bias to store as int32, or nothing if it stays float. Symmetric models keep it float because TensorRT accepts
  // no other. So does a bias that is scaled or broadcast, because no scale for each channel fits it.
  std::vector<double> bias_to_quantize(const Node& node, size_t channels) const {
    const auto is_one = [&](const char* name) {
      return !node.attributes.contains(name) || node.attributes.at(name) == "1";
    };
    if (symmetric_ || node.inputs.size() < 3 || !is_one("alpha") || !is_one("beta")) return {};
    const auto bias = model_.constant(node.inputs[2]);
    return bias && bias->shape() == Shape{static_cast<int64_t>(channels)} ? to_doubles(*bias) : std::vector<double>();
  }

  void quantize_weights(const Node& node, onnx::NodeProto& proto) {
    const Tensor weights = model_.constant(node.inputs[1]).value();
    const std::span<const float> values = weights.values<float>();
    const AxisView view = axis_view(weights.shape(), channel_axis(node));
    const float input_scale = params_of(node.inputs[0]).scale;
    std::vector<double> bias = bias_to_quantize(node, view.length);
    const auto is_finite = [](auto value) { return std::isfinite(value); };
    if (!std::ranges::all_of(values, is_finite) || !std::ranges::all_of(bias, is_finite))
      fail_input("the weights of {} hold NaN or infinity, which int8 cannot. Keep it in fp32 with --levels", node.name);

    std::vector<float> scales(view.length);
    for_each_weight(view, [&](size_t index, size_t channel) {
      scales[channel] = std::max(scales[channel], std::abs(values[index]));
    });
    for (size_t channel = 0; channel < view.length; ++channel) {
      // In a channel whose weights are nearly zero, the quantized bias could overflow int32. The scale is raised until
      // the bias fits in half of that range, which leaves the other half for the sum.
      const double for_bias = bias.empty() ? 0 : std::abs(bias[channel]) / input_scale * 0x1p-30;
      scales[channel] = static_cast<float>(std::max({scales[channel] / largest_weight_, for_bias, smallest_scale}));
    }
    Tensor quantized = Tensor::empty(DType::int8, weights.shape());
    for_each_weight(view, [&, out = quantized.mutable_values<int8_t>()](size_t index, size_t channel) {
      // Adding and subtracting this number rounds to the nearest integer, with ties to even, in a way that vectorises.
      constexpr float rounder = 0x1.8p23F;
      out[index] = static_cast<int8_t>(values[index] / scales[channel] + rounder - rounder);
    });
    proto.set_input(1, add_dequantized(node.inputs[1], quantized, scales, channel_axis(node)));
    if (bias.empty()) return;
    for (size_t channel = 0; channel < view.length; ++channel)
      bias[channel] = std::round(bias[channel] / (scales[channel] *= input_scale));
    proto.set_input(2,
                    add_dequantized(node.inputs[2], from_doubles(DType::int32, {std::ssize(bias)}, bias), scales, 0));
  }

  const Model& model_;
  const Placement& placement_;
  const Ranges& ranges_;
  bool symmetric_;
  double largest_weight_;
  Editor editor_;
  std::map<std::string, QuantParams> params_;
  std::map<std::string, std::string> dequantized_;
};

}  // namespace

Model to_int8(const Model& model, const Placement& placement, const Ranges& ranges, const PrecisionPlan& plan) {
  return Int8Writer(model, placement, ranges, plan).write();
}

}  // namespace twinrun::graph
