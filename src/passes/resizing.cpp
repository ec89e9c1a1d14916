#include "passes/resizing.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/arrays.h"

namespace twinrun {
namespace {

// Whole numbers may be ids, sizes or a mask, which cannot be scaled.
bool holds_fractions(const Tensor& tensor) {
  return is_float(tensor.dtype()) && std::ranges::any_of(to_doubles(tensor), [](double value) {
           return std::isfinite(value) && value != std::round(value);
         });
}

// The added part mirrors the old one, is shifted by one element, and is half as large. If it only repeated the old one,
// rows that are mixed up would still look right, and so would a mean that wrongly covers them all.
Tensor resized_along(const Tensor& tensor, size_t axis, int64_t size, int64_t first) {
  const int64_t length = tensor.shape()[axis];
  if (length == 0) return tensor;
  std::vector<int64_t> indices;
  for (int64_t i = first; i < first + size; ++i)
    indices.push_back(i / length % 2 == 0 ? i % length : length - 1 - i % length);
  Tensor result = take(tensor, axis, indices);
  const AxisView view = axis_view(result.shape(), axis);
  const size_t bytes = item_size(tensor.dtype());
  const size_t kept = static_cast<size_t>(std::min(length - first, size)) * view.inner * bytes;
  const size_t whole = view.length * view.inner * bytes;
  for (size_t outer = 0; outer < view.outer && view.inner > 1 && kept < whole; ++outer) {
    std::byte* start = result.mutable_data() + outer * whole;
    std::rotate(start + kept, start + kept + bytes, start + whole);
  }
  if (kept == whole || !holds_fractions(tensor)) return result;
  std::vector<double> values = to_doubles(result);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= i * bytes % whole < kept ? 1 : 0.5;
  return from_doubles(result.dtype(), result.shape(), values);
}

}  // namespace

int64_t DynamicAxis::size_in(const Tensors& sample) const {
  return sample.at(places.front().first).tensor.shape().at(places.front().second);
}

std::optional<int64_t> DynamicAxis::other_size(const Tensors& sample) const {
  const int64_t size = size_in(sample);
  if (!range) return 2 * size;
  // A sample outside the range runs in another of the model's profiles, whose limits are not known.
  if (size < range->min || size > range->max || range->min >= range->max) return std::nullopt;
  return size < range->max ? std::min(2 * size, range->max) : range->min;
}

bool DynamicAxis::is_batch() const {
  return std::ranges::any_of(places, [](const auto& place) { return place.second == 0; });
}

std::vector<DynamicAxis> dynamic_axes(const CheckRun& check_run, const Tensors& sample) {
  const auto signature = check_run.test->signature() ? check_run.test->signature() : check_run.reference->signature();
  if (!signature) return {};
  const std::vector<Port>& ports = signature->ports;
  // The inputs that the sample does not name go by position.
  std::vector<size_t> spare;
  for (size_t i = 0; i < sample.size(); ++i) {
    if (std::ranges::count(ports, sample[i].name, &Port::name) == 0) spare.push_back(i);
  }
  std::map<std::string, DynamicAxis> groups;
  for (size_t used = 0; const Port& port : ports) {
    const auto named = std::ranges::find(sample, port.name, &NamedTensor::name);
    const size_t input = named != sample.end() ? static_cast<size_t>(named - sample.begin()) : spare.at(used++);
    const std::vector<Axis> axes = port.axes.value_or(std::vector<Axis>{});
    for (size_t axis = 0; axis < std::min(axes.size(), sample[input].tensor.shape().size()); ++axis) {
      if (axes[axis].size >= 0) continue;
      const std::string label = axes[axis].name.empty() ? fmt::format("axis {}", axis) : "'" + axes[axis].name + "'";
      DynamicAxis& group = groups.try_emplace(label, label).first->second;
      group.places.emplace_back(input, axis);
      if (const auto& range = axes[axis].range) {
        const SizeRange known = group.range.value_or(*range);
        group.range = SizeRange{std::max(known.min, range->min), known.opt, std::min(known.max, range->max)};
      }
    }
  }
  std::vector<DynamicAxis> found;
  for (const auto& [label, axis] : groups) found.push_back(axis);
  return found;
}

Tensors resized(Tensors sample, const DynamicAxis& axis, int64_t size, int64_t first) {
  // Unnamed axes at one position, and a height and a width that change together, may differ in length.
  const int64_t usual = axis.size_in(sample);
  for (const auto& [input, position] : axis.places) {
    Tensor& tensor = sample.at(input).tensor;
    const int64_t length = tensor.shape().at(position);
    tensor = resized_along(tensor, position, size == 2 * usual ? 2 * length : size, std::min(first, length));
  }
  return sample;
}

}  // namespace twinrun
