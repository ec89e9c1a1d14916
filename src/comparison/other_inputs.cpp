#include "comparison/other_inputs.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "data/seeded.h"
#include "graph/facts.h"

namespace twinrun {
namespace {

struct InputVariant {
  Sample sample;
  std::optional<Tensor> mask;  // The mask that has padding, if that is the change.
};

Tensor with_values(const Tensor& tensor, const std::function<double(double, size_t)>& change) {
  std::vector<double> values = to_doubles(tensor);
  for (size_t i = 0; i < values.size(); ++i) values[i] = change(values[i], i);
  return from_doubles(tensor.dtype(), tensor.shape(), values);
}

// Below fp32, large inputs would leave the calibrated ranges or overflow, which is no fault of the model.
bool wants_large_values(const CheckRun& base) {
  const auto clips = [](const ModelOnBackend& side) {
    return side.graph && graph::count_operators(*side.graph).contains("Clip");
  };
  return base.accumulator.rule().shown_precision() <= Precision::fp32 && !base.accumulator.rule().tolerance_for("") &&
         (clips(base.reference->side()) || clips(base.test->side()));
}

std::vector<InputVariant> variants_of(const CheckRun& base, const Sample& first,
                                      const std::map<std::string, double>& fills) {
  std::vector<InputVariant> variants;
  Tensors large = first.tensors;
  bool has_floats = false;
  for (size_t i = 0; i < first.tensors.size(); ++i) {
    const std::string& name = first.tensors[i].name;
    const Tensor& tensor = first.tensors[i].tensor;
    const auto add = [&](const std::string& change, const Tensor& value, bool is_padded) {
      variants.push_back({{fmt::format("{} with '{}' {}", first.name, name, change), first.tensors},
                          is_padded ? std::optional(value) : std::nullopt});
      variants.back().sample.tensors[i].tensor = value;
    };
    if (fills.contains(name) || fills.contains("")) continue;
    if (tensor.dtype() == DType::boolean && tensor.size() == 1) {
      add("false", with_values(tensor, [](double, size_t) { return 0; }), false);
    } else if (is_padding_mask(first.tensors[i])) {
      const auto length = static_cast<size_t>(tensor.shape().back());
      const size_t padding = std::max<size_t>(length / policy::padded_fraction_divisor, 1);
      add("padded on the right", with_values(tensor, [&](double, size_t at) { return at % length < length - padding; }),
          true);
      add("padded on the left", with_values(tensor, [&](double, size_t at) { return at % length >= padding; }), true);
    } else if (is_float(tensor.dtype()) && !is_mask_name(name)) {
      has_floats = true;
      large[i].tensor = with_values(tensor, [](double value, size_t) { return value * policy::large_input_factor; });
    }
  }
  if (has_floats && wants_large_values(base))
    variants.push_back({{fmt::format("{} times {:g}", first.name, policy::large_input_factor), large}});
  return variants;
}

// What a model returns at a padded position means nothing, and sound runtimes differ there. So along each axis that is
// as long as the mask, those positions get the reference's values.
Tensor without_padding(const Tensor& expected, const Tensor& got, const Tensor& mask) {
  const Shape& shape = expected.shape();
  if (shape != got.shape()) return got;
  std::vector<double> values = to_doubles(got);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] != mask.shape().back()) continue;
    const AxisView view = axis_view(shape, axis);
    for (size_t i = 0; i < values.size(); ++i) {
      if (item(mask, i / view.inner % view.length) == 0) values[i] = item(expected, i);
    }
  }
  return from_doubles(got.dtype(), shape, values);
}

}  // namespace

std::optional<CheckRun> check_other_inputs(const CheckRun& base, const Sample& first,
                                           const std::map<std::string, double>& fills,
                                           const std::function<void(const Sample&)>& watch) {
  const MatchRule& rule = base.accumulator.rule();
  CheckRun check_run{base.reference, base.test, base.perturber, CheckAccumulator(CheckKind::other_inputs, rule)};
  for (const auto& [sample, mask] : variants_of(base, first, fills)) {
    Tensors expected;
    try {
      expected = base.reference->run(sample.tensors);
    } catch (const Error&) {
      continue;  // The model is not meant for such inputs.
    }
    try {
      Tensors got = base.test->run(sample.tensors);
      for (const Pair& pair : base.accumulator.pairing().pairs) {
        const auto output = std::ranges::find(got, pair.test, &NamedTensor::name);
        if (mask && output != got.end())
          output->tensor = without_padding(at(expected, pair.reference), output->tensor, *mask);
      }
      Noise noise(rule.precision, *base.perturber, sample.tensors);
      noise.set_reference(expected);
      check_run.accumulator.add(0, sample, expected, got, noise);
      watch(sample);
    } catch (const Error& error) {
      check_run.error = error.failure();
      check_run.error->message += " (sample: " + sample.name + ")";
      break;
    }
  }
  if (check_run.accumulator.is_empty() && !check_run.error) return std::nullopt;
  return check_run;
}

}  // namespace twinrun
