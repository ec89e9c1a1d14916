#include "repair/new_samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/random.h"
#include "data/seeded.h"
#include "metrics/statistics.h"
#include "passes/resizing.h"
#include "repair/other_values.h"
#include "verdict/policy.h"

namespace twinrun::repair {
namespace {

constexpr size_t new_sample_count = 4;
// Each real value shrinks by up to this share. It keeps its sign, and stays in the range of the given ones.
constexpr double largest_shrinking = 0.2;

bool are_identical(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, identical, &NamedTensor::tensor, &NamedTensor::tensor);
}

Tensor varied(const Tensor& tensor, bool rolls, Random& random) {
  Tensor result = tensor;
  if (const int64_t length = tensor.shape().empty() ? 0 : tensor.shape().back(); rolls && length > 1) {
    // Three or four at the end are often colours or coordinates, so the axis before them is rolled.
    const size_t axis =
        tensor.shape().size() - (length <= 4 && tensor.shape().size() > 1 && tensor.shape().rbegin()[1] > 1 ? 2 : 1);
    std::vector<int64_t> indices(static_cast<size_t>(tensor.shape()[axis]));
    std::iota(indices.begin(), indices.end(), 0);
    const auto shift = static_cast<ptrdiff_t>(1 + random.next() % std::min<size_t>(3, indices.size() - 1));
    std::ranges::rotate(indices, indices.begin() + shift);
    result = take(tensor, axis, indices);
  }
  if (!is_float(tensor.dtype())) return result;
  std::vector<double> values = to_doubles(result);
  if (std::ranges::all_of(values, [](double value) { return value == std::round(value); }) &&
      tensor.size() < smallest_data_tensor)
    return result;
  for (double& value : values) value *= 1 - largest_shrinking * random.uniform();
  return from_doubles(tensor.dtype(), tensor.shape(), values);
}

// These are varied only alone, since the reference may refuse other values, and the whole sample with them.
bool is_fixed(const std::string& input, const CompareOptions& options) {
  return options.inputs.fills.contains(input) || options.inputs.fills.contains("") || is_mask_name(input);
}

// Gives nothing if the sample came out as it was.
std::optional<Sample> new_sample(const Samples& given, size_t index, const graph::Model& model,
                                 const CompareOptions& options, Random& random) {
  const Sample base = given.at(index * std::max<size_t>(given.size() / new_sample_count, 1) % given.size());
  std::vector<Port> ports;
  std::ranges::transform(base.tensors, std::back_inserter(ports), port_of);
  size_t largest = 0;
  for (const NamedTensor& each : base.tensors) largest = std::max(largest, each.tensor.size());
  Tensors tensors = given.seeded ? seeded_sample(ports, model, random.next(), index) : base.tensors;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = base.tensors[i];
    if (is_fixed(name, options)) {
      tensors[i].tensor = tensor;
    } else if (!given.seeded) {
      // Settings are rolled only if no input is larger.
      tensors[i].tensor = varied(tensor, tensor.size() >= std::min(smallest_data_tensor, largest), random);
    }
  }
  if (are_identical(tensors, base.tensors)) return std::nullopt;
  return Sample{fmt::format("new sample {}, after {}", index + 1, base.name), tensors};
}

Sample scaled(const Sample& base, double factor, const CompareOptions& options) {
  Sample sample{fmt::format("{} times {:g}", base.name, factor), base.tensors};
  for (auto& [name, tensor] : sample.tensors) {
    if (!is_float(tensor.dtype()) || tensor.size() < smallest_data_tensor || is_fixed(name, options)) continue;
    std::vector<double> values = to_doubles(tensor);
    for (double& value : values) value *= factor;
    tensor = from_doubles(tensor.dtype(), tensor.shape(), values);
  }
  return sample;
}

bool is_finite(const NamedTensor& each) {
  return !is_float(each.tensor.dtype()) || statistics(each.tensor, each.tensor).nonfinite_equal == 0;
}

// Keeps the samples that the reference takes.
class SampleTaker {
 public:
  SampleTaker(ModelOnBackend reference, NewSamples& found) : side_(std::move(reference)), found_(found) {}

  std::optional<Tensors> answer(const Sample& sample) {
    if (!runner_) runner_.emplace(side_);
    try {
      return runner_->run(sample.tensors);
    } catch (const Error& error) {
      if (!error.failure().how.empty()) runner_.reset();  // The sample has cost it its worker.
      return std::nullopt;
    }
  }

  // Gives the reference's outputs if the sample was kept.
  std::optional<Tensors> add(const Sample& sample, bool must_be_finite = false) {
    auto outputs = answer(sample);
    if (!outputs || (must_be_finite && !std::ranges::all_of(*outputs, is_finite))) return std::nullopt;
    found_.samples.push_back(sample);
    return outputs;
  }

 private:
  ModelOnBackend side_;
  NewSamples& found_;
  std::optional<Runner> runner_;
};

// An export may have frozen an input at the sample's value, or a repair may fit that value alone. A small change to a
// setting could hide in the noise, so each gets large ones, whether the other samples differ in it or not.
void vary_each_input(const Samples& given, bool may_grow, SampleTaker& taker, NewSamples& found) {
  const Sample base = given.at(0);
  std::vector<Sample> others = found.samples;
  for (size_t i = 1; i < std::min(given.size(), new_sample_count); ++i) others.push_back(given.at(i));
  const auto usual = taker.answer(base);
  for (size_t place = 0; place < base.tensors.size(); ++place) {
    const NamedTensor& input = base.tensors[place];
    bool is_varied = input.tensor.size() == 0 || std::ranges::any_of(others, [&](const Sample& sample) {
                       const Tensor* other = find(sample.tensors, input.name);
                       return other != nullptr && !identical(*other, input.tensor);
                     });
    // The other samples only move whole numbers about, which keeps their largest and their sum.
    if (is_varied && input.tensor.size() >= smallest_data_tensor && is_float(input.tensor.dtype())) continue;
    bool is_heeded = false;
    for (size_t count = 0; const Tensor& value : other_values(input, may_grow)) {
      Sample sample{fmt::format("{}, with value {} for '{}'", base.name, ++count, input.name), base.tensors};
      if (value.size() == 1) sample.name = fmt::format("{}, with '{}' at {:g}", base.name, input.name, item(value, 0));
      sample.tensors[place].tensor = value;
      const auto outputs = taker.add(sample, true);
      is_varied = is_varied || outputs;
      is_heeded = is_heeded || (outputs && usual && !are_identical(*outputs, *usual));
    }
    if (!is_varied) found.unvaried.push_back(input.name);
    if (is_heeded) found.heeded.push_back(input.name);
  }
}

}  // namespace

void NewSamples::add_to(Samples& given) const {
  for (const Sample& sample : samples)
    given.sources.push_back({sample.name, [tensors = sample.tensors] { return tensors; }});
}

NewSamples new_samples(const ComparisonSet& set, const Samples& given, const CompareOptions& options, size_t round) {
  const CheckRun& check_run = set.runs.front().check_runs.front();
  Random random(Random(options.settings.seed).next() + round);
  NewSamples found;
  SampleTaker taker(check_run.reference->side(), found);
  for (size_t i = 0; i < new_sample_count; ++i) {
    if (const auto sample = new_sample(given, i, check_run.test->side().onnx(), options, random)) taker.add(*sample);
  }
  const Sample first = found.samples.empty() ? given.at(0) : found.samples.front();
  // A second fault of the same kind may show only on values that the samples lack. Below fp32 those would leave the
  // ranges, and a tolerance is meant for the usual sizes.
  const auto is_fp32 = [](const ComparisonRun& run) {
    const MatchRule& rule = run.check_runs.front().accumulator.rule();
    return rule.shown_precision() <= Precision::fp32 && !rule.has_whole_tolerance() &&
           rule.criteria.output_tolerances.empty();
  };
  const bool may_grow = std::ranges::all_of(set.runs, is_fp32);
  vary_each_input(given, may_grow, taker, found);
  for (const double factor : {policy::large_input_factor, -policy::large_input_factor}) {
    const Sample far = scaled(first, factor, options);
    if (may_grow && !are_identical(far.tensors, first.tensors)) taker.add(far, true);
  }
  for (const DynamicAxis& axis : dynamic_axes(check_run, first.tensors)) {
    // Twice the size stays divisible by any stride, and one more shows how the windows at an edge are rounded.
    const int64_t size = axis.size_in(first.tensors);
    for (const int64_t other : std::set{2 * size, size + 1}) {
      if (taker.add(
              {fmt::format("{}, with {} at {}", first.name, axis.label, other), resized(first.tensors, axis, other)}))
        ++found.other_sizes;
    }
  }
  return found;
}

}  // namespace twinrun::repair
