#include "nodes/symptoms.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "core/arrays.h"
#include "graph/quantized.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

std::string parameter_disagreement(const graph::Model& model, const GraphStep& step) {
  for (const size_t index : step.nodes) {
    const graph::Node& reader = model.nodes()[index];
    const auto writer =
        reader.op == "DequantizeLinear" ? graph::quantizer_of(model, reader.inputs.at(0)) : std::nullopt;
    const auto written = writer ? graph::quantization_written_by(model, *writer) : std::nullopt;
    const auto read = writer ? graph::quantization_read_by(model, index, reader.inputs[0]) : std::nullopt;
    if (!written || !read) continue;
    const std::string& name = model.nodes()[writer.value_or(0)].name;
    if (written->scale != read->scale)
      return fmt::format("the scale of {} is {:.3g} times that of {}, and the two must be equal", reader.name,
                         read->scale / written->scale, name);
    if (written->zero_point != read->zero_point)
      return fmt::format("the zero point of {} is {:g} and that of {} is {:g}, and the two must be equal", reader.name,
                         read->zero_point, name, written->zero_point);
  }
  return "";
}

// The scale with which a DequantizeLinear makes this tensor, or the first of them.
std::optional<double> first_scale_of(const graph::Model& model, const std::string& tensor) {
  const auto maker = model.producer(tensor);
  if (!maker || model.nodes()[*maker].op != "DequantizeLinear") return std::nullopt;
  const auto scale = model.constant(model.nodes()[*maker].inputs.at(1));
  return scale && scale->size() > 0 ? std::optional(item(*scale, 0)) : std::nullopt;
}

// An integer kernel adds the stored bias to its sums as it is, whatever scale the file gives it.
std::string bias_scale_disagreement(const graph::Model& model, const GraphStep& step) {
  for (const size_t index : step.nodes) {
    const graph::Node& layer = model.nodes()[index];
    if (!graph::applies_weights(model, index) || layer.inputs.size() != 3) continue;
    const auto input = first_scale_of(model, layer.inputs[0]);
    const auto weights = first_scale_of(model, layer.inputs[1]);
    const auto bias = first_scale_of(model, layer.inputs[2]);
    const double factor = input && weights && bias ? *bias / (*input * *weights) : 1;
    if (std::abs(factor - 1) > policy::bias_scale_slack)
      return fmt::format(
          "the bias scale of {} is {:.3g} times the product of its other scales, and integer kernels need "
          "the two to be equal",
          layer.name, factor);
  }
  return "";
}

// The step's layer has this bias, if it is one of int32.
std::optional<Tensor> integer_bias(const graph::Model& model, const GraphStep& step) {
  for (const size_t index : step.nodes) {
    if (!graph::applies_weights(model, index)) continue;
    for (const std::string& read : model.nodes()[index].reads) {
      const auto maker = model.producer(read);
      const bool is_dequantized = maker && model.nodes()[*maker].op == "DequantizeLinear";
      auto bias = model.constant(is_dequantized ? model.nodes()[*maker].inputs.at(0) : read);
      if (bias && bias->dtype() == DType::int32) return bias;
    }
  }
  return std::nullopt;
}

// The sums for a least-squares fit of got = gain * expected + offset. x is the expected value, and y the result.
struct LineSums {
  double n = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;

  double squared_error() const { return yy - 2 * xy + xx; }
  double x_variation() const { return xx - x * x / n; }
  double covariation() const { return xy - x * y / n; }
  double gain() const { return x_variation() > 0 ? covariation() / x_variation() : 1; }
  // The squared error that is left with this gain and the best offset.
  double left_with(double factor) const {
    return yy - y * y / n - 2 * factor * covariation() + factor * factor * x_variation();
  }
};

std::vector<LineSums> sums_by_channel(const GraphStep& step, size_t axis) {
  const AxisView view = axis_view(step.expected.shape(), axis);
  const std::vector<double> expected = to_doubles(step.expected);
  const std::vector<double> got = to_doubles(step.got);
  std::vector<LineSums> channels(view.length);
  for (size_t i = 0; i < got.size(); ++i) {
    LineSums& sums = channels[i / view.inner % view.length];
    const double x = expected[i];
    const double y = got[i];
    sums = {sums.n + 1, sums.x + x, sums.y + y, sums.xx + x * x, sums.xy + x * y, sums.yy + y * y};
  }
  return channels;
}

class SymptomFit {
 public:
  SymptomFit(const GraphStep& step, size_t axis, bool names_weights)
      : step_(step), channels_(sums_by_channel(step, axis)), names_weights_(names_weights) {}

  // From the simplest fault to the most general, which could imitate the others.
  std::string describe() const {
    const double xx = total([](const LineSums& each) { return each.xx; });
    const double xy = total([](const LineSums& each) { return each.xy; });
    if (explains(total([](const LineSums& each) { return each.yy; }) - xy * xy / xx)) return gain_text(xy / xx);
    if (channels_.front().n < policy::fewest_values_in_channel) return "";
    if (explains(total([](const LineSums& each) { return each.left_with(1); }))) return offset_text();
    const double gain = total(&LineSums::covariation) / total(&LineSums::x_variation);
    if (names_weights_ && explains(total([&](const LineSums& each) { return each.left_with(gain); })))
      return std::abs(gain - 1) < policy::least_named_gain ? offset_text() : gain_text(gain);
    return explains(total([](const LineSums& each) { return each.left_with(each.gain()); })) ? channel_text() : "";
  }

  // Quantizers give a channel whose weights are nearly zero a tiny scale, and so a bias at the very end of int32.
  std::string describe_overflow(const Tensor& bias) const {
    if (bias.size() != channels_.size()) return "";
    double elsewhere = 0;
    for (size_t i = 0; i < channels_.size(); ++i) {
      if (std::abs(item(bias, i)) < policy::fullest_int32_bias * std::numeric_limits<int32_t>::max())
        elsewhere += channels_[i].squared_error();
    }
    return explains(elsewhere) ? "only channels whose bias nearly fills an int32 are wrong, so their sums overflow"
                               : "";
  }

 private:
  double total(const std::function<double(const LineSums&)>& term) const {
    double sum = 0;
    for (const LineSums& each : channels_) sum += term(each);
    return sum;
  }

  // What is left must be no more than rounding, and a small part of the error.
  bool explains(double squares_left) const {
    const double left = std::sqrt(std::max(squares_left, 0.0));
    return left <= policy::symptom_fit_in_noise * step_.noise && policy::symptom_fit_factor * left <= step_.error;
  }

  std::string gain_text(double gain) const {
    if (std::abs(gain) < policy::least_named_gain) return "its results are nearly zero";
    if (!names_weights_ || !(gain > 0)) return fmt::format("its results are {:.4g} times the reference's", gain);
    return fmt::format("its {} are {:#.3g} times too {}", step_.is_quantized ? "scales" : "weights",
                       gain > 1 ? gain : 1 / gain, gain > 1 ? "large" : "small");
  }

  std::string offset_text() const {
    double largest = 0;
    for (const LineSums& each : channels_) largest = std::max(largest, std::abs(each.y - each.x) / each.n);
    return names_weights_ ? fmt::format("its bias is off by up to {:.3g}, and its weights are right", largest)
                          : fmt::format("each channel is shifted, by up to {:.3g}", largest);
  }

  std::string channel_text() const {
    const auto worst = std::ranges::max_element(channels_, {}, &LineSums::squared_error);
    if (explains(total(&LineSums::squared_error) - worst->squared_error()))
      return fmt::format("only channel {} is wrong, by a factor of {:.3g}", worst - channels_.begin(), worst->gain());
    // With the scales in reverse order, the gains of a channel and of its mirror image are each other's inverse.
    double left = 0;
    for (size_t i = 0; i < channels_.size(); ++i) {
      const LineSums& mirror = channels_[channels_.size() - 1 - i];
      // The channel with the larger results gives the more exact gain.
      const bool is_clearer = channels_[i].gain() >= mirror.gain();
      left += channels_[i].left_with(is_clearer ? channels_[i].gain() : 1 / mirror.gain());
    }
    if (names_weights_ && step_.is_quantized && explains(left)) return "the per-channel scales are in reverse order";
    const auto [low, high] = std::ranges::minmax(channels_, {}, &LineSums::gain);
    if (high.gain() - low.gain() < policy::least_named_gain) return gain_text(low.gain());
    return fmt::format("each channel is off by a factor of its own, from {:.3g} to {:.3g}", low.gain(), high.gain());
  }

  const GraphStep& step_;
  std::vector<LineSums> channels_;
  bool names_weights_;
};

}  // namespace

std::string symptom_of(const graph::Model& model, const GraphStep& step) {
  std::string in_file = step.is_conversion ? parameter_disagreement(model, step) : bias_scale_disagreement(model, step);
  if (!in_file.empty()) return in_file;
  const size_t rank = step.expected.shape().size();
  if (!std::isfinite(step.error) || rank == 0 || step.expected.size() < policy::fewest_values_in_channel) return "";
  const bool is_convolution = std::ranges::any_of(
      step.nodes, [&](size_t index) { return model.nodes()[index].op.find("Conv") != std::string::npos; });
  const SymptomFit fit(step, is_convolution && rank > 1 ? 1 : rank - 1, step.is_conversion && step.layers == 1);
  const auto bias = step.is_conversion ? std::nullopt : integer_bias(model, step);
  const std::string overflow = bias ? fit.describe_overflow(*bias) : "";
  return overflow.empty() ? fit.describe() : overflow;
}

}  // namespace twinrun
