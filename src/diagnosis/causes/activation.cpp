#include "diagnosis/causes/activation.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {
namespace {

Tensor sigmoid(const Tensor& tensor) {
  std::vector<double> values = to_doubles(tensor);
  for (double& value : values) value = 1 / (1 + std::exp(-value));
  return from_doubles(DType::float64, tensor.shape(), values);
}

Tensor exponential(const Tensor& tensor) {
  std::vector<double> values = to_doubles(tensor);
  for (double& value : values) value = std::exp(value);
  return from_doubles(DType::float64, tensor.shape(), values);
}

Tensor softmax(const Tensor& tensor, size_t axis, bool logarithm) {
  std::vector<double> values = to_doubles(tensor);
  const AxisView view = axis_view(tensor.shape(), axis);
  for (size_t row = 0; row < view.outer * view.inner; ++row) {
    const auto value = [&](size_t i) -> double& {
      return values[(row / view.inner * view.length + i) * view.inner + row % view.inner];
    };
    double largest = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < view.length; ++i) largest = std::max(largest, value(i));
    for (size_t i = 0; i < view.length; ++i) sum += std::exp(value(i) - largest);
    for (size_t i = 0; i < view.length; ++i)
      value(i) = logarithm ? value(i) - largest - std::log(sum) : std::exp(value(i) - largest) / sum;
  }
  return from_doubles(DType::float64, tensor.shape(), values);
}

bool is_within(const Tensor& tensor, const Activation& activation) {
  const Statistics own = statistics(tensor, tensor);
  return own.reference_min >= activation.low - policy::activation_range_margin &&
         own.reference_max <= activation.high + policy::activation_range_margin;
}

std::optional<ProvedCause> try_activations(const Observations& observations, const std::string& where,
                                           const MatchRule& rule, const std::vector<int64_t>& channels = {},
                                           size_t channel_axis = 0) {
  const Observation& first = observations.front();
  for (const Activation& activation : activations_for(first.reference.shape())) {
    const auto undone = [&](bool is_extra) -> std::vector<PortCorrection> {
      return {{.mistake =
                   WrongActivation{activation.mistake.op, activation.mistake.axis, is_extra, channels, channel_axis}}};
    };
    if (is_within(first.reference, activation)) {
      if (const auto ratio = cure_by_changing_test(observations, activation.apply, rule)) {
        return ProvedCause{CauseKind::activation,
                           fmt::format("the test side lacks a {}{}: applying one gives the reference's values {}",
                                       activation.name, where, cure_text(*ratio)),
                           fmt::format("Export the model with its {}, or apply it to the results.", activation.name),
                           {},
                           "",
                           undone(false)};
      }
    }
    if (is_within(first.test, activation)) {
      if (const auto ratio = cure_by_changing_reference(observations, activation.apply, rule)) {
        // A softmax of log-probabilities gives the probabilities, so it is not extra: it stands for the log-softmax.
        if (activation.mistake.op == "Softmax" && cure_by_changing_reference(observations, exponential, rule)) {
          return ProvedCause{CauseKind::activation,
                             fmt::format("the test side gives probabilities{}, and the reference their logarithms {}",
                                         where, cure_text(*ratio)),
                             "End the export with a log-softmax, or take the logarithm of its results."};
        }
        return ProvedCause{
            CauseKind::activation,
            fmt::format(
                "the test side applies {} {}{}: the reference's values pass through it to give the test side's {}",
                is_within(first.reference, activation) ? "a second" : "an extra", activation.name, where,
                cure_text(*ratio)),
            fmt::format("Remove that {} from the export or the post-processing, or apply it on both sides.",
                        activation.name),
            {},
            "",
            undone(true)};
      }
    }
  }
  return std::nullopt;
}

std::vector<int64_t> differing_indices(const Observations& observations, size_t axis, const MatchRule& rule) {
  std::vector<bool> differs(static_cast<size_t>(observations.front().reference.shape()[axis]));
  for (const auto& [reference, test, noise] : observations) {
    const AxisView view = axis_view(reference.shape(), axis);
    if (view.length != differs.size()) return {};
    for_each_beyond(reference, test, noise, rule.limit(),
                    [&](size_t position) { differs[position / view.inner % view.length] = true; });
  }
  std::vector<int64_t> indices;
  for (size_t i = 0; i < differs.size(); ++i) {
    if (differs[i]) indices.push_back(static_cast<int64_t>(i));
  }
  return indices;
}

// As in "0-1, 4-84".
std::string ranges_text(const std::vector<int64_t>& indices) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(indices[first])
                                   : fmt::format("{}-{}", indices[first], indices[last]));
  }
  return join(ranges, ", ");
}

}  // namespace

std::vector<Activation> activations_for(const Shape& shape) {
  std::vector<Activation> activations;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 2) continue;
    activations.push_back({fmt::format("softmax over axis {}", axis), {"Softmax", axis}, [axis](const Tensor& tensor) {
                             return softmax(tensor, axis, false);
                           }});
    activations.push_back({fmt::format("log-softmax over axis {}", axis),
                           {"LogSoftmax", axis},
                           [axis](const Tensor& tensor) { return softmax(tensor, axis, true); },
                           -INFINITY,
                           0});
  }
  activations.push_back({"sigmoid", {"Sigmoid"}, sigmoid});
  return activations;
}

std::optional<ProvedCause> activation_cause(const Observations& observations, const MatchRule& rule) {
  const Tensor& first = observations.front().reference;
  const auto is_comparable = [&](const Observation& each) {
    return each.reference.shape() == each.test.shape() && each.test.shape().size() == first.shape().size();
  };
  if (!is_float(first.dtype()) || !std::ranges::all_of(observations, is_comparable)) return std::nullopt;
  if (auto cause = try_activations(observations, "", rule)) return cause;
  for (size_t axis = 0; axis < first.shape().size(); ++axis) {
    if (first.shape()[axis] > policy::most_channels_tried_apart) continue;
    const std::vector<int64_t> indices = differing_indices(observations, axis, rule);
    if (indices.empty() || std::ssize(indices) == first.shape()[axis]) continue;
    Observations slices;
    for (const auto& [reference, test, noise] : observations)
      slices.push_back({take(reference, axis, indices), take(test, axis, indices), noise});
    if (auto cause = try_activations(slices, fmt::format(" on channels {} of axis {}", ranges_text(indices), axis),
                                     rule, indices, axis))
      return cause;
  }
  return std::nullopt;
}

}  // namespace twinrun
