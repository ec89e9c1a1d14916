#include "repair/new_samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "comparison/resizing.h"
#include "core/arrays.h"
#include "core/random.h"
#include "data/seeded.h"

namespace twinrun::repair {
namespace {

constexpr size_t new_sample_count = 4;
// A smaller tensor often holds settings, such as the size of a picture, whose order matters. It is rolled
// only if no input is larger.
constexpr size_t smallest_rolled_tensor = 16;
// Each real value shrinks by up to this share. It keeps its sign, and stays in the range of the given ones.
constexpr double largest_shrinking = 0.2;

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
      tensor.size() < smallest_rolled_tensor)
    return result;
  for (double& value : values) value *= 1 - largest_shrinking * random.uniform();
  return from_doubles(tensor.dtype(), tensor.shape(), values);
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
    if (options.inputs.fills.contains(name) || options.inputs.fills.contains("") || is_mask_name(name)) {
      tensors[i].tensor = tensor;
    } else if (!given.seeded) {
      tensors[i].tensor = varied(tensor, tensor.size() >= std::min(smallest_rolled_tensor, largest), random);
    }
  }
  if (std::ranges::equal(tensors, base.tensors, identical, &NamedTensor::tensor, &NamedTensor::tensor))
    return std::nullopt;
  return Sample{fmt::format("new sample {}, after {}", index + 1, base.name), tensors};
}

}  // namespace

NewSamples new_samples(const CheckRun& check_run, const Samples& given, const CompareOptions& options, size_t round) {
  Random random(Random(options.settings.seed).next() + round);
  Runner reference(check_run.reference->side());
  NewSamples found;
  const auto add = [&](const Sample& sample) {
    try {
      reference.run(sample.tensors);
    } catch (const Error&) {
      return false;
    }
    found.samples.push_back(sample);
    return true;
  };
  for (size_t i = 0; i < new_sample_count; ++i) {
    if (const auto sample = new_sample(given, i, check_run.test->side().onnx(), options, random)) add(*sample);
  }
  const Sample first = found.samples.empty() ? given.at(0) : found.samples.front();
  for (const DynamicAxis& axis : dynamic_axes(check_run, first.tensors)) {
    // Twice the size stays divisible by any stride, and one more shows how the windows at an edge are rounded.
    const int64_t size = axis.size_in(first.tensors);
    for (const int64_t other : std::set{2 * size, size + 1}) {
      if (add({fmt::format("{}, with {} at {}", first.name, axis.label, other), resized(first.tensors, axis, other)}))
        ++found.other_sizes;
    }
  }
  return found;
}

}  // namespace twinrun::repair
