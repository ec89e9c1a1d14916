#include "layers/symptoms.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

// The sums for a least-squares fit of got = gain * expected + offset. x is the expected value, and y the result.
struct LineSums {
  double n = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;

  double squared_error() const { return yy - 2 * xy + xx; }
  double x_variation() const { return xx - x * x / std::max(n, 1.0); }
  double covariation() const { return xy - x * y / std::max(n, 1.0); }
  double gain() const { return x_variation() > 0 ? covariation() / x_variation() : 1; }
  // The squared error that is left with this gain and the best offset.
  double left_with(double factor) const {
    return yy - y * y / std::max(n, 1.0) - 2 * factor * covariation() + factor * factor * x_variation();
  }
};

// Leaves out the values that an activation or a range has flattened. A channel may then have none.
std::vector<LineSums> sums_by_channel(const LayerPair& layer, size_t axis, bool with_flattened) {
  const AxisView view = axis_view(layer.expected.shape(), axis);
  const std::vector<double> expected = to_doubles(layer.expected);
  const std::vector<double> got = to_doubles(layer.got);
  const auto ours = std::ranges::minmax(got);
  const auto theirs = std::ranges::minmax(expected);
  std::vector<LineSums> channels(view.length);
  for (size_t i = 0; i < got.size(); ++i) {
    LineSums& sums = channels[i / view.inner % view.length];
    const double x = expected[i];
    const double y = got[i];
    if (with_flattened || (y > ours.min && y < ours.max && x > theirs.min && x < theirs.max))
      sums = {sums.n + 1, sums.x + x, sums.y + y, sums.xx + x * x, sums.xy + x * y, sums.yy + y * y};
  }
  return channels;
}

class SymptomFit {
 public:
  SymptomFit(const LayerPair& layer, size_t axis, bool with_flattened, bool names_weights)
      : layer_(layer), channels_(sums_by_channel(layer, axis, with_flattened)), names_weights_(names_weights) {}

  // From the simplest fault to the most general, which could imitate the others.
  std::string describe() const {
    const double xx = total([](const LineSums& each) { return each.xx; });
    const double xy = total([](const LineSums& each) { return each.xy; });
    if (explains(total([](const LineSums& each) { return each.yy; }) - xy * xy / xx)) return text_for(xy / xx);
    if (!has_enough_values()) return "";
    if (is_shifted()) return offset_text();
    const double gain = total(&LineSums::covariation) / total(&LineSums::x_variation);
    if (names_weights_ && explains(total([&](const LineSums& each) { return each.left_with(gain); })))
      return std::abs(gain - 1) < policy::least_named_gain ? offset_text() : text_for(gain);
    return explains(total([](const LineSums& each) { return each.left_with(each.gain()); })) ? channel_text() : "";
  }

  bool is_shifted() const {
    return has_enough_values() && explains(total([](const LineSums& each) { return each.left_with(1); }));
  }

  bool is_confined_to(const std::function<bool(size_t)>& is_among) const {
    double elsewhere = 0;
    for (size_t i = 0; i < channels_.size(); ++i) elsewhere += is_among(i) ? 0 : channels_[i].squared_error();
    return explains(elsewhere);
  }

 private:
  double total(const std::function<double(const LineSums&)>& term) const {
    double sum = 0;
    for (const LineSums& each : channels_) sum += term(each);
    return sum;
  }

  bool has_enough_values() const {
    return total([](const LineSums& each) { return each.n; }) >=
           static_cast<double>(policy::fewest_values_in_channel * channels_.size());
  }

  // What is left must be no more than rounding, and a small part of the error. The values that were fitted must hold
  // much of that error.
  bool explains(double squares_left) const {
    const double left = std::sqrt(std::max(squares_left, 0.0));
    const double fitted = std::sqrt(total(&LineSums::squared_error));
    return left <= layer_.limit * layer_.noise && policy::symptom_fit_factor * left <= fitted &&
           policy::symptom_fit_factor * fitted >= layer_.error;
  }

  std::string text_for(double gain) const {
    if (names_weights_ || std::abs(gain) < policy::least_named_gain) return gain_text(gain, layer_.is_quantized);
    return fmt::format("its results are {:.4g} times the reference's", gain);
  }

  std::string offset_text() const {
    double largest = 0;
    for (const LineSums& each : channels_)
      largest = std::max(largest, std::abs(each.y - each.x) / std::max(each.n, 1.0));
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
    if (names_weights_ && layer_.is_quantized && explains(left)) return "the per-channel scales are in reverse order";
    const auto [low, high] = std::ranges::minmax(channels_, {}, &LineSums::gain);
    if (high.gain() - low.gain() < policy::least_named_gain) return text_for(low.gain());
    return fmt::format("each channel is off by a factor of its own, from {:.3g} to {:.3g}", low.gain(), high.gain());
  }

  const LayerPair& layer_;
  std::vector<LineSums> channels_;
  bool names_weights_;
};

// Tries the likeliest axes of the channels in turn, until `accepts` takes a fit.
bool any_fit(const LayerPair& layer, bool names_weights, const std::function<bool(const SymptomFit&)>& accepts) {
  const size_t rank = layer.expected.shape().size();
  if (!std::isfinite(layer.error) || rank == 0 || layer.expected.size() < policy::fewest_values_in_channel)
    return false;
  // A picture has its channels on the second axis, and a sequence on the last.
  const size_t second = std::min<size_t>(1, rank - 1);
  for (const size_t axis : {rank > 3 ? second : rank - 1, rank > 3 ? rank - 1 : second, size_t{0}}) {
    for (const bool with_flattened : {true, false}) {
      if (accepts(SymptomFit(layer, axis, with_flattened, names_weights))) return true;
    }
  }
  return false;
}

// How far `result` is from being a function of `argument`, element by element, as a root mean square.
double distance_from_function(const Tensor& argument, const Tensor& result) {
  std::vector<std::pair<float, float>> points;
  for (size_t i = 0; i < argument.size(); i += (argument.size() / policy::layer_sample_size) | 1) {
    if (!std::isfinite(argument.values<float>()[i] + result.values<float>()[i])) return INFINITY;
    points.emplace_back(argument.values<float>()[i], result.values<float>()[i]);
  }
  std::ranges::stable_sort(points, {}, &std::pair<float, float>::first);
  double squares = 0;
  for (size_t i = 1; i + 1 < points.size(); ++i) {
    const auto [left, low] = points[i - 1];
    const auto [right, high] = points[i + 1];
    const double share = right > left ? (points[i].first - left) / (right - left) : 0.5;
    squares += std::pow(points[i].second - (low + share * (high - low)), 2);
  }
  return std::sqrt(squares / static_cast<double>(points.size()));
}

// A channel whose values all lie apart from the others' looks like a function of them, whatever is wrong in it.
bool is_in_few_channels(const LayerPair& layer) {
  const Shape& shape = layer.got.shape();
  const AxisView view = axis_view(shape, shape.size() > 3 ? 1 : shape.size() - 1);
  std::vector<double> errors(view.length);
  for (size_t i = 0; i < layer.got.size(); ++i)
    errors[i / view.inner % view.length] +=
        std::pow(layer.got.values<float>()[i] - layer.expected.values<float>()[i], 2);
  const double least =
      layer.error * layer.error / static_cast<double>(view.length) / std::pow(policy::symptom_fit_factor, 2);
  const auto wrong = std::ranges::count_if(errors, [&](double each) { return each > least; });
  return static_cast<double>(wrong) < policy::least_activation_channel_share * static_cast<double>(view.length);
}

// Whether the node changes a value, as opposed to a view or a dropout that is turned off.
bool computes(const TracedNode& node, const Trace& trace, const std::vector<std::string>& starts) {
  if (node.is_output || node.reads.empty()) return false;
  const Tensor* result = trace.find(node.results.front());
  const Tensor* read = trace.find(node.reads.front());
  if (result == nullptr || read == nullptr || node.reads.size() > 1 || result->size() != read->size()) return true;
  if (std::ranges::count(starts, node.reads.front()) == 0) return !identical(result->reshape(read->shape()), *read);
  // The trace has what the reference computed there, and the node read the test side's value.
  return statistics(*read, *result).relative_l2() > policy::same_weight_error || node.has_weights;
}

}  // namespace

std::string gain_text(double gain, bool is_quantized) {
  if (std::abs(gain) < policy::least_named_gain) return "its results are nearly zero";
  if (!(gain > 0)) return fmt::format("its results are {:.4g} times the reference's", gain);
  const int digits = std::abs(gain - 1) < policy::least_named_gain ? 4 : 3;
  return fmt::format("its {} are {:#.{}g} times too {}", is_quantized ? "scales" : "weights",
                     gain > 1 ? gain : 1 / gain, digits, gain > 1 ? "large" : "small");
}

std::string scale_or_bias_symptom(const LayerPair& layer, bool names_weights) {
  std::string text;
  any_fit(layer, names_weights, [&](const SymptomFit& fit) { return !(text = fit.describe()).empty(); });
  return text;
}

bool is_only_shifted(const LayerPair& layer) { return any_fit(layer, false, &SymptomFit::is_shifted); }

bool is_confined_to(const LayerPair& layer, size_t axis, const std::function<bool(size_t)>& is_among) {
  return std::isfinite(layer.error) && SymptomFit(layer, axis, true, false).is_confined_to(is_among);
}

LayerSymptom symptom_of(const LayerPair& layer, const Trace& reference, bool names_weights) {
  std::vector<size_t> computing = layer.reference_nodes;
  std::erase_if(computing,
                [&](size_t index) { return !computes(reference.nodes()[index], reference, layer.reference_starts); });
  // The weights are the likeliest place, unless the result shows another.
  const auto weighted =
      std::ranges::find_if(computing, [&](size_t index) { return reference.nodes()[index].has_weights; });
  LayerSymptom symptom{weighted != computing.end() ? *weighted
                       : computing.empty()         ? layer.reference_nodes.front()
                                                   : computing.front()};
  const Shape& shape = layer.got.shape();
  if (layer.expected.shape() != shape) {
    symptom.text = fmt::format("its shape is {}, and the reference's is {}", shape_text(shape),
                               shape_text(layer.expected.shape()));
    return symptom;
  }
  if (!std::isfinite(layer.error) || layer.got.dtype() != DType::float32 || layer.expected.dtype() != DType::float32 ||
      shape.empty())
    return symptom;
  symptom.text = scale_or_bias_symptom(layer, names_weights);
  if (!symptom.text.empty() || layer.got.size() < policy::fewest_values_for_layer_means) return symptom;

  // If the wrong result still follows from a tensor inside the reference's layer, all that led to that tensor is right.
  const double most = layer.error / std::sqrt(static_cast<double>(layer.got.size())) / policy::symptom_fit_factor;
  for (size_t place = computing.size(); place-- > 1;) {
    const TracedNode& node = reference.nodes()[computing[place]];
    const Tensor* argument = node.reads.size() == 1 ? reference.find(node.reads.front()) : nullptr;
    if (argument == nullptr || argument->size() != layer.got.size() ||
        distance_from_function(*argument, layer.expected) > most)
      break;
    if (distance_from_function(*argument, layer.got) <= most && !is_in_few_channels(layer))
      return {computing[place], "what comes before this activation is right, and the activation is another function"};
  }
  return symptom;
}

}  // namespace twinrun
