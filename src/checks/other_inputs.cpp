#include "checks/other_inputs.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/outputs.h"
#include "core/arrays.h"
#include "data/seeded.h"
#include "graph/facts.h"

namespace twinrun {
namespace {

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
  return base.accumulator.rule().shown_precision() <= Precision::fp32 &&
         !base.accumulator.rule().has_whole_tolerance() && (clips(base.reference->side()) || clips(base.test->side()));
}

std::vector<Sample> variants_of(const CheckRun& base, const Sample& first, const std::map<std::string, double>& fills) {
  std::vector<Sample> variants;
  Tensors large = first.tensors;
  bool has_floats = false;
  for (size_t i = 0; i < first.tensors.size(); ++i) {
    const std::string& name = first.tensors[i].name;
    const Tensor& tensor = first.tensors[i].tensor;
    const auto add = [&](const std::string& change, const Tensor& value) {
      variants.push_back({fmt::format("{} with '{}' {}", first.name, name, change), first.tensors});
      variants.back().tensors[i].tensor = value;
    };
    if (fills.contains(name) || fills.contains("")) continue;
    if (tensor.dtype() == DType::boolean && tensor.size() == 1) {
      add("false", with_values(tensor, [](double, size_t) { return 0; }));
    } else if (is_padding_mask(first.tensors[i])) {
      const auto length = static_cast<size_t>(tensor.shape().back());
      const size_t padding = std::max<size_t>(length / policy::padded_fraction_divisor, 1);
      add("padded on the right",
          with_values(tensor, [&](double, size_t at) { return at % length < length - padding; }));
      add("padded on the left", with_values(tensor, [&](double, size_t at) { return at % length >= padding; }));
    } else if (is_float(tensor.dtype()) && !is_mask_name(name)) {
      has_floats = true;
      large[i].tensor = with_values(tensor, [](double value, size_t) { return value * policy::large_input_factor; });
    }
  }
  if (has_floats && wants_large_values(base))
    variants.push_back({fmt::format("{} times {:g}", first.name, policy::large_input_factor), large});
  return variants;
}

}  // namespace

std::optional<Tensors> run_unless_refused(Runner& reference, const Tensors& inputs, std::string* refusal) {
  try {
    return reference.run(inputs);
  } catch (const Error& error) {
    if (!error.failure().how.empty()) throw;
    if (refusal != nullptr) *refusal = error.what();
    return std::nullopt;
  }
}

CheckOutcome check_other_inputs(ComparisonRun& run, const Sample& first, const std::map<std::string, double>& fills,
                                const std::function<void(const Tensors&)>& watch) {
  const CheckRun& base = run.most_precise_run();
  CheckRun& check_run = run.check_runs.emplace_back(base.again_as(CheckKind::other_inputs));
  for (const Sample& sample : variants_of(base, first, fills)) {
    const std::optional<Tensors> expected = run_unless_refused(*base.reference, sample.tensors);
    if (!expected) continue;
    check_run.attempt("sample: " + sample.name, [&] {
      const Tensors got = base.test->run(sample.tensors);
      Noise noise(base.rule().precision, *base.perturber, sample.tensors);
      noise.set_reference(*expected);
      check_run.add(0, sample, *expected, got, noise);
      watch(sample.tensors);
    });
  }
  // Variants of a seeded sample may well give outputs that show nothing, so only a failure on one is reported.
  if (check_run.accumulator.failed_samples().empty() && !check_run.accumulator.is_excused() && !check_run.error)
    return Passed{.is_listed = false};
  return judge_outputs(run, check_run);
}

}  // namespace twinrun
