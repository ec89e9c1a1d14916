#include "evaluation/preprocess/pillar_inputs.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

enum class Role { features, coordinates, point_counts, pillar_count };

Role role_of(const Port& port) {
  if (!port.axes)
    fail_input("input '{}' declares no shape, so what it takes cannot be told. Use a `preprocess` function", port.name);
  const std::vector<Axis>& axes = *port.axes;
  const auto long_axes = std::ranges::count_if(axes, [](const Axis& axis) { return axis.size != 1; });
  if (long_axes == 3) return Role::features;
  if (long_axes == 2 && (axes.back().size == 3 || axes.back().size == 4)) return Role::coordinates;
  // Early exports of CUDA-PointPillars take five parameters, of which the first is the number of pillars.
  if (long_axes == 0 || (long_axes == 1 && axes.size() == 4 && axes.back().size == 5)) return Role::pillar_count;
  if (long_axes == 1) return Role::point_counts;
  fail_input(
      "input '{}' is {}, which is none of PointPillars' inputs. Give it a value under `fill`, or use a `preprocess` "
      "function",
      port.name, type_text(port));
}

// A point's features are its own fields, then its offsets from the mean of its pillar's points, and then its offsets
// from the pillar's centre.
Tensor features_of(const Prepared& sample, const PillarGrid& grid, size_t kept, const Shape& shape) {
  const auto fields = static_cast<size_t>(sample.cloud->shape()[1]);
  const auto slots = static_cast<size_t>(shape[1]);
  const auto features = static_cast<size_t>(shape[2]);
  if (features != fields && features != fields + 5 && features != fields + 6)
    fail_input("the model takes {} features of a point, and points of {} fields give {}, {} or {}", features, fields,
               fields, fields + 5, fields + 6);
  Tensor tensor = Tensor::empty(DType::float32, shape);
  std::ranges::fill(tensor.mutable_values<float>(), 0.0F);
  for (size_t i = 0; i < kept; ++i) {
    const Pillar& pillar = sample.pillars[i];
    const size_t count = std::min(pillar.points.size(), slots);
    float* out = tensor.mutable_values<float>().data() + i * slots * features;
    std::array<double, 6> origins = {0,
                                     0,
                                     0,
                                     grid.range[0] + (pillar.column + 0.5) * grid.size[0],
                                     grid.range[1] + (pillar.row + 0.5) * grid.size[1],
                                     (grid.range[2] + grid.range[5]) / 2};
    for (size_t k = 0; k < count; ++k) {
      std::copy_n(sample.cloud->values<float>().data() + pillar.points[k] * fields, fields, out + k * features);
      for (size_t axis = 0; axis < 3; ++axis) origins[axis] += out[k * features + axis] / static_cast<double>(count);
    }
    for (size_t k = 0; k < count; ++k) {
      for (size_t extra = 0; extra < features - fields; ++extra)
        out[k * features + fields + extra] = static_cast<float>(out[k * features + extra % 3] - origins[extra]);
    }
  }
  return tensor;
}

Tensor values_for(const Port& port, const Prepared& sample, size_t kept, const Shape& sizes) {
  const Role role = role_of(port);
  const size_t width = role == Role::coordinates ? static_cast<size_t>(port.axes->back().size) : 1;
  Shape shape;
  for (const Axis& axis : *port.axes) shape.push_back(axis.size < 0 ? sizes[0] : axis.size);
  std::vector<double> values(element_count(shape));
  if (role != Role::pillar_count && values.size() != static_cast<size_t>(sizes[0]) * width)
    fail_input("input '{}' is {}, and the features are of {} pillars", port.name, type_text(port), sizes[0]);
  if (role == Role::pillar_count) values[0] = static_cast<double>(kept);
  for (size_t i = 0; i < kept && role != Role::pillar_count; ++i) {
    const Pillar& pillar = sample.pillars[i];
    // Coordinates are [batch,] z, y, x.
    if (role == Role::coordinates) values[(i + 1) * width - 2] = pillar.row;
    values[(i + 1) * width - 1] =
        role == Role::coordinates
            ? pillar.column
            : std::min<double>(static_cast<double>(pillar.points.size()), static_cast<double>(sizes[1]));
  }
  return from_doubles(port.dtype.value_or(DType::int32), shape, values);
}

}  // namespace

Tensors pillar_inputs(const Prepared& sample, const Recipe& recipe, const std::optional<std::vector<Port>>& declared,
                      SampleWarnings& warnings) {
  const PillarGrid& grid = recipe.pillars;
  const std::vector<Port> ports =
      declared.value_or(std::vector<Port>{{"voxels", DType::float32, {{{}, {}, {}}}},
                                          {"num_points", DType::int32, std::vector<Axis>(1)},
                                          {"coords", DType::int32, std::vector<Axis>{{}, {4}}}});
  const auto main = std::ranges::find(ports, Role::features, role_of);
  if (main == ports.end())
    fail_input("none of the inputs {} is [pillars, points, features]", quoted_list(names_of(ports)));
  Shape sizes;
  for (const Axis& axis : *main->axes) {
    if (axis.size != 1) sizes.push_back(axis.size);
  }
  const size_t cap =
      std::min(sizes[0] < 0 ? SIZE_MAX : static_cast<size_t>(sizes[0]), grid.max_pillars.value_or(SIZE_MAX));
  const size_t kept = std::min(sample.pillars.size(), cap);
  if (sizes[0] < 0) sizes[0] = static_cast<int64_t>(std::max<size_t>(kept, 1));
  if (sizes[1] < 0) sizes[1] = static_cast<int64_t>(grid.max_points.value_or(32));
  if (sizes[2] < 0)
    sizes[2] = recipe.pillar_features > 0 ? static_cast<int64_t>(recipe.pillar_features) : sample.cloud->shape()[1];
  if (kept < sample.pillars.size())
    warnings.insert(fmt::format("the cap of {} pillars drops whole parts of the cloud", cap));
  if (std::ranges::any_of(sample.pillars, [&](const Pillar& pillar) { return std::ssize(pillar.points) > sizes[1]; }))
    warnings.insert(fmt::format("the cap of {} points in a pillar drops points", sizes[1]));

  Tensors inputs;
  for (const Port& port : ports) {
    if (&port != &*main) {
      inputs.push_back({port.name, values_for(port, sample, kept, sizes)});
      continue;
    }
    Shape shape;
    for (size_t next = 0; const Axis& axis : *port.axes) shape.push_back(axis.size == 1 ? 1 : sizes[next++]);
    inputs.push_back(
        {port.name,
         astype(features_of(sample, grid, kept, sizes), port.dtype.value_or(DType::float32)).reshape(shape)});
  }
  return inputs;
}

}  // namespace twinrun
