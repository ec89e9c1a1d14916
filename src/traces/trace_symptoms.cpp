#include "traces/trace_symptoms.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

// A straight line through the pairs of values that it is given.
struct LineFit {
  double count = 0;
  double x = 0;
  double y = 0;
  double xx = 0;
  double xy = 0;
  double yy = 0;

  void add(double a, double b) { *this = {count + 1, x + a, y + b, xx + a * a, xy + a * b, yy + b * b}; }
  double spread() const { return xx - x * x / count; }
  double gain() const { return (xy - x * y / count) / spread(); }
  double error_squares() const { return xx - 2 * xy + yy; }
  double residual_squares() const { return yy - y * y / count - gain() * (xy - x * y / count); }
};

// Fits each channel, leaving out the values that an activation or a range has flattened.
std::vector<LineFit> fit_channels(const TraceStep& step, size_t axis) {
  const AxisView view = axis_view(step.got.shape(), axis);
  const std::span<const float> expected = step.expected.values<float>();
  const std::span<const float> got = step.got.values<float>();
  const auto ours = std::ranges::minmax(got);
  const auto theirs = std::ranges::minmax(expected);
  std::vector<LineFit> fits(view.length);
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] > ours.min && got[i] < ours.max && expected[i] > theirs.min && expected[i] < theirs.max)
      fits[i / view.inner % view.length].add(expected[i], got[i]);
  }
  return fits;
}

std::string scale_or_bias(const std::vector<LineFit>& fits, double whole_error) {
  double error = 0;
  double residual = 0;
  double spread = 0;
  std::vector<double> gains;
  std::vector<std::string> scaled;
  for (size_t channel = 0; channel < fits.size(); ++channel) {
    const LineFit& fit = fits[channel];
    if (fit.count < policy::fewest_values_in_channel || !(fit.spread() > 0)) continue;
    error += fit.error_squares();
    residual += fit.residual_squares();
    spread += fit.spread() * fit.gain() * fit.gain();
    gains.push_back(fit.gain());
    const double gain_error = std::pow(fit.gain() - 1, 2) * fit.spread();
    if (std::abs(fit.gain() - 1) > policy::least_named_gain &&
        gain_error > std::pow(policy::symptom_fit_factor, 2) * fit.residual_squares())
      scaled.push_back(fmt::format("{} ({:.3g} times)", channel, fit.gain()));
  }
  const double factor = std::pow(policy::symptom_fit_factor, 2);
  if (gains.empty() || residual * factor > std::min(error, spread) || error * factor < whole_error * whole_error)
    return "";
  if (scaled.empty()) return "Its channels are shifted, as by a wrong bias.";
  std::ranges::sort(gains);
  const double gain = gains[gains.size() / 2];
  const auto alike =
      std::ranges::count_if(gains, [&](double each) { return std::abs(each / gain - 1) < policy::least_named_gain; });
  if (std::abs(gain - 1) > policy::least_named_gain && 2 * alike > std::ssize(gains))
    return fmt::format("Its result is {:.3g} times the reference's, as with a wrong scale.", gain);
  constexpr size_t most_named = 4;
  if (scaled.size() > most_named)
    return "Its channels are each off by a factor, as with wrong scales or a wrongly folded normalisation.";
  return fmt::format("Only {} {} off by a factor, as with a wrong scale: {}.", counted(scaled.size(), "channel"),
                     scaled.size() == 1 ? "is" : "are", join(scaled, ", "));
}

// How far `result` is from being a function of `argument`, element by element, as a root mean square.
double distance_from_function(const Tensor& argument, const Tensor& result) {
  std::vector<std::pair<float, float>> points;
  for (size_t i = 0; i < argument.size(); i += (argument.size() / policy::step_sample_size) | 1) {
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
bool is_in_few_channels(const TraceStep& step) {
  const Shape& shape = step.got.shape();
  const AxisView view = axis_view(shape, shape.size() > 3 ? 1 : shape.size() - 1);
  std::vector<double> errors(view.length);
  for (size_t i = 0; i < step.got.size(); ++i)
    errors[i / view.inner % view.length] += std::pow(step.got.values<float>()[i] - step.expected.values<float>()[i], 2);
  const double least =
      step.error * step.error / static_cast<double>(view.length) / std::pow(policy::symptom_fit_factor, 2);
  const auto wrong = std::ranges::count_if(errors, [&](double each) { return each > least; });
  return static_cast<double>(wrong) < policy::least_activation_channel_share * static_cast<double>(view.length);
}

// Whether the layer changes a value, as opposed to a view or a dropout that is turned off.
bool computes(const TracedLayer& layer, const LayerTrace& trace, const std::vector<std::string>& starts) {
  if (layer.is_output || layer.reads.empty()) return false;
  const Tensor* result = trace.find(layer.results.front());
  const Tensor* read = trace.find(layer.reads.front());
  if (result == nullptr || read == nullptr || layer.reads.size() > 1 || result->size() != read->size()) return true;
  if (std::ranges::count(starts, layer.reads.front()) == 0) return !identical(result->reshape(read->shape()), *read);
  // The trace has what the reference computed there, and the layer read the test side's value.
  return statistics(*read, *result).relative_l2() > policy::same_weight_error || layer.has_weights;
}

}  // namespace

StepSymptom symptom_of(const TraceStep& step, const LayerTrace& reference) {
  std::vector<size_t> computing = step.reference_layers;
  std::erase_if(computing,
                [&](size_t index) { return !computes(reference.layers()[index], reference, step.reference_starts); });
  // The weights are the likeliest place, unless the result shows another.
  const auto weighted =
      std::ranges::find_if(computing, [&](size_t index) { return reference.layers()[index].has_weights; });
  StepSymptom symptom{weighted != computing.end() ? *weighted
                      : computing.empty()         ? step.reference_layers.front()
                                                  : computing.front()};
  const Shape& shape = step.got.shape();
  if (step.expected.shape() != shape) {
    symptom.text = fmt::format("Its shape is {}, and the reference's is {}.", shape_text(shape),
                               shape_text(step.expected.shape()));
    return symptom;
  }
  if (!std::isfinite(step.error) || step.got.dtype() != DType::float32 || step.expected.dtype() != DType::float32 ||
      shape.empty())
    return symptom;
  for (const size_t axis : {std::min<size_t>(1, shape.size() - 1), shape.size() - 1, size_t{0}}) {
    if (symptom.text.empty()) symptom.text = scale_or_bias(fit_channels(step, axis), step.error);
  }
  if (!symptom.text.empty() || step.got.size() < policy::fewest_values_for_step_means) return symptom;

  // If the wrong result still follows from a tensor inside the reference's step, all that led to that tensor is right.
  const double most = step.error / std::sqrt(static_cast<double>(step.got.size())) / policy::symptom_fit_factor;
  for (size_t place = computing.size(); place-- > 1;) {
    const TracedLayer& layer = reference.layers()[computing[place]];
    const Tensor* argument = layer.reads.size() == 1 ? reference.find(layer.reads.front()) : nullptr;
    if (argument == nullptr || argument->size() != step.got.size() ||
        distance_from_function(*argument, step.expected) > most)
      break;
    if (distance_from_function(*argument, step.got) <= most && !is_in_few_channels(step))
      return {computing[place], "What comes before this activation is right, and the activation is another function."};
  }
  return symptom;
}

}  // namespace twinrun
