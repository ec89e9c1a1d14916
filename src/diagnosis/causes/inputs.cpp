// Mistakes in preparing the inputs, proved by making the same mistake on the reference.
#include <algorithm>
#include <chrono>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/rearrange.h"
#include "diagnosis/causes/reruns.h"

namespace twinrun {
namespace {

struct Mistake {
  CauseKind kind;
  std::string text;  // Completes "the test side acts as if ...".
  std::string advice;
  std::function<void(Tensors&)> make;
  std::vector<PortCorrection> corrections;
};

std::optional<size_t> colour_axis(const Shape& shape) {
  if (shape.size() < 3) return std::nullopt;
  for (const size_t axis : {shape.size() - 3, size_t{1}, shape.size() - 1}) {
    if (shape[axis] == 3) return axis;
  }
  return std::nullopt;
}

// x * scale + offset, with one pair or one for each colour.
struct Affine {
  std::string text;
  std::vector<double> scale;
  std::vector<double> offset;
};

Tensor scaled(const Affine& affine, const Tensor& tensor) {
  const auto axis = colour_axis(tensor.shape());
  const size_t inner = axis ? axis_view(tensor.shape(), *axis).inner : 1;
  std::vector<double> values = to_doubles(tensor);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t colour = i / inner % affine.scale.size();
    values[i] = values[i] * affine.scale[colour] + affine.offset[colour];
  }
  return from_doubles(tensor.dtype(), tensor.shape(), values);
}

void add_normalisations(std::vector<Affine>& found, const std::string& name, const std::vector<double>& mean,
                        const std::vector<double>& deviation) {
  for (const double pixels : {1.0, 255.0}) {
    const std::string steps = pixels == 1 ? name : "1/255 and " + name;
    Affine twice{.text = "normalised once more, with " + steps};
    Affine undone{.text = "not normalised with " + steps};
    for (size_t i = 0; i < std::max(mean.size(), deviation.size()); ++i) {
      const double m = mean[i % mean.size()];
      const double s = deviation[i % deviation.size()];
      twice.scale.push_back(1 / pixels / s);
      twice.offset.push_back(-m / s);
      undone.scale.push_back(pixels * s);
      undone.offset.push_back(pixels * m);
    }
    found.insert(found.end(), {twice, undone});
  }
}

std::vector<Affine> scalings(const Shape& shape, const PictureOptions& pictures) {
  std::vector<Affine> found = {{"multiplied by 255", {255}, {0}}, {"divided by 255", {1.0 / 255}, {0}}};
  if (!pictures.mean.empty() || !pictures.std.empty()) {
    add_normalisations(found, "the given mean and std", pictures.mean.empty() ? std::vector{0.0} : pictures.mean,
                       pictures.std.empty() ? std::vector{1.0} : pictures.std);
  }
  if (colour_axis(shape))
    add_normalisations(found, "ImageNet's mean and std", {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225});
  add_normalisations(found, "mean 0.5 and std 0.5", {0.5}, {0.5});
  return found;
}

void add_mistakes(std::vector<Mistake>& mistakes, const Tensors& inputs, size_t index, const PictureOptions& pictures) {
  const auto& [name, tensor] = inputs[index];
  const auto add = [&](CauseKind kind, const std::string& text, const char* advice, const Transform& change,
                       const decltype(PortCorrection::mistake)& mistake) {
    mistakes.push_back({kind,
                        fmt::format("input '{}' were {}", inputs[index].name, text),
                        advice,
                        [index, change](Tensors& changed) { changed[index].tensor = change(changed[index].tensor); },
                        {{inputs[index].name, inputs[index].tensor.shape(), mistake}}});
  };
  if (const auto axis = colour_axis(tensor.shape())) {
    add(
        CauseKind::input_channel_order, "in BGR order in place of RGB, or the reverse",
        "Swap the channels in the preprocessing of one side.",
        [axis = *axis](const Tensor& value) { return take(value, axis, {2, 1, 0}); }, WrongColours{*axis});
  }
  if (is_float(tensor.dtype())) {
    for (const Affine& affine : scalings(tensor.shape(), pictures)) {
      add(
          CauseKind::input_scale, affine.text,
          "Scale and normalise once: either in the model or before it, alike on both sides.",
          [affine](const Tensor& value) { return scaled(affine, value); },
          WrongScale{affine.scale, affine.offset, colour_axis(tensor.shape()).value_or(0)});
    }
  }
  for (const Rearrangement& way : rearrangements(tensor.shape(), tensor.shape(), tensor.shape().size() > 3)) {
    add(CauseKind::input_layout, way.text,
        "Hand over contiguous memory in the model's layout: np.ascontiguousarray(x), or x.contiguous().", way.apply,
        way.layout);
  }
  for (size_t other = index + 1; other < inputs.size(); ++other) {
    if (type_text(inputs[other].tensor) != type_text(tensor)) continue;
    mistakes.push_back({CauseKind::input_order,
                        fmt::format("inputs '{}' and '{}' were swapped", name, inputs[other].name),
                        "Bind the inputs by name, not by position.",
                        [index, other](Tensors& changed) { std::swap(changed[index].tensor, changed[other].tensor); },
                        {{.port = name, .mistake = WrongPort{inputs[other].name}},
                         {.port = inputs[other].name, .mistake = WrongPort{name}}}});
  }
}

// The L2 distance from the test side's failed outputs. It is infinite if a shape or the place of a NaN differs.
double distance(const Tensors& expected, const FailedSample& failure) {
  double squares = 0;
  for (const std::string& name : failure.failed) {
    if (at(expected, name).shape() != at(failure.test, name).shape()) return INFINITY;
    const Statistics found = statistics(at(expected, name), at(failure.test, name));
    if (found.nonfinite_unequal > 0) return INFINITY;
    squares += found.error_squares;
  }
  return std::sqrt(squares);
}

// Makes the mistake on the reference. If that gives the test side's outputs, returns the ratio that is left.
std::optional<double> explains(CheckRun& check_run, const Mistake& mistake, const FailedSample& failure) {
  Tensors inputs = failure.sample.tensors;
  mistake.make(inputs);
  const Tensors predicted = same_outputs(check_run.reference->run(inputs), failure);
  const double left = distance(predicted, failure);
  if (!(policy::cure_factor * left < distance(failure.reference, failure))) return std::nullopt;

  // The mistake must fit better than a blank input does. See policy::input_mistake_over_blank.
  Tensors blank = inputs;
  for (size_t i = 0; i < blank.size(); ++i) {
    Tensor& tensor = blank[i].tensor;
    if (!identical(tensor, failure.sample.tensors[i].tensor))
      tensor = from_doubles(tensor.dtype(), tensor.shape(), std::vector<double>(tensor.size()));
  }
  if (!(policy::input_mistake_over_blank * left <
        distance(same_outputs(check_run.reference->run(blank), failure), failure)))
    return std::nullopt;
  const auto is_proof = [&](const std::string& name) {
    return at(predicted, name).size() < policy::fewest_values_that_vary ||
           is_informative(at(predicted, name), at(failure.test, name));
  };
  if (std::ranges::none_of(failure.failed, is_proof)) return std::nullopt;

  const MatchRule rule = check_run.accumulator.rule().for_inner_tensors();
  Noise noise(rule.precision, *check_run.perturber, inputs);
  noise.set_reference(predicted);
  const double ratio = worst_ratio(predicted, failure.test, noise, rule, policy::few_noise_runs);
  return ratio <= rule.limit() || leaves_only_fp16(failure, predicted, failure.test) ? std::optional(ratio)
                                                                                     : std::nullopt;
}

std::optional<double> explains_all(CheckRun& check_run, const Mistake& mistake) {
  const std::vector<FailedSample>& failures = check_run.accumulator.failed_samples();
  double worst = 0;
  for (const FailedSample& each : failures) {
    const auto same_shape = [](const NamedTensor& a, const NamedTensor& b) {
      return a.tensor.shape() == b.tensor.shape();
    };
    if (!std::ranges::equal(each.sample.tensors, failures.front().sample.tensors, same_shape)) continue;
    const auto ratio = explains(check_run, mistake, each);
    if (!ratio) return std::nullopt;
    worst = std::max(worst, *ratio);
  }
  return worst;
}

}  // namespace

std::optional<ProvedCause> input_cause(CheckRun& check_run, const PictureOptions& pictures) {
  const Tensors& inputs = check_run.accumulator.failed_samples().front().sample.tensors;
  std::vector<Mistake> mistakes;
  for (size_t i = 0; i < inputs.size(); ++i) add_mistakes(mistakes, inputs, i, pictures);
  const Deadline deadline = deadline_in(policy::input_search_s);
  for (size_t i = 0; i < mistakes.size() && std::chrono::steady_clock::now() < deadline; ++i) {
    const Mistake& mistake = mistakes[i];
    try {
      if (const auto ratio = explains_all(check_run, mistake)) {
        return ProvedCause{mistake.kind,
                           fmt::format("the test side acts as if {}: the reference then gives its answer {}",
                                       mistake.text, cure_text(*ratio)),
                           mistake.advice,
                           failed_outputs(check_run.accumulator.failed_samples()),
                           "",
                           mistake.corrections};
      }
    } catch (const Error&) {
      continue;  // The reference refuses such inputs, so they explain nothing.
    }
  }
  return std::nullopt;
}

}  // namespace twinrun
