#include "verdict/error_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include <fmt/format.h>

#include "core/arrays.h"

namespace twinrun {
namespace {

// One axis of the tensor, folded into a few cells.
struct Folding {
  std::string label;
  size_t length = 1;
  size_t cells = 1;

  size_t cell_of(size_t index) const { return index * cells / length; }
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (size_t cell = 0; cell < cells; ++cell) {
      const size_t first = (cell * length + cells - 1) / cells;
      const size_t last = ((cell + 1) * length + cells - 1) / cells - 1;
      all.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
    }
    return all;
  }
};

// The axes from `first` up to `end`, as one.
Folding fold(const Shape& shape, size_t first, size_t end, size_t most_cells) {
  Folding folding{.label = end <= first       ? ""
                           : end - first == 1 ? fmt::format("axis {}", first)
                                              : fmt::format("axes {} to {}", first, end - 1)};
  for (size_t axis = first; axis < end; ++axis) folding.length *= static_cast<size_t>(shape[axis]);
  folding.cells = std::min(folding.length, most_cells);
  return folding;
}

HeatMap blank_map(const Folding& rows, const Folding& columns) {
  return {columns.label, rows.label,      "largest error",
          rows.names(),  columns.names(), std::vector<double>(rows.cells * columns.cells)};
}

}  // namespace

ErrorMap map_errors(const Tensor& reference, const Tensor& test) {
  Shape shape = reference.shape();
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  const size_t rank = shape.size();
  const size_t last = std::max<size_t>(rank, 1) - 1;
  const size_t lead = std::max<size_t>(rank, 2) - 2;
  const std::array axes = {fold(shape, 0, std::min<size_t>(lead, 1), 32), fold(shape, 1, lead, 64),
                           fold(shape, lead, last, 40), fold(shape, last, rank, 64)};
  HeatMap outer = blank_map(axes[0], axes[1]);
  HeatMap inner = blank_map(axes[2], axes[3]);
  std::array<uint64_t, 2048> by_exponent{};
  std::array<double, 1024> ours{};
  std::array<double, 1024> theirs{};
  const size_t width = axes[3].length;
  std::vector<uint8_t> column_cells(width);
  for (size_t column = 0; column < width; ++column)
    column_cells[column] = static_cast<uint8_t>(axes[3].cell_of(column));
  for (size_t row = 0; row * width < reference.size(); ++row) {
    double* cells = &inner.cells[axes[2].cell_of(row % axes[2].length) * axes[3].cells];
    const size_t plane = row / axes[2].length;
    double& peak =
        outer.cells[axes[0].cell_of(plane / axes[1].length) * axes[1].cells + axes[1].cell_of(plane % axes[1].length)];
    for (size_t first = 0; first < width; first += ours.size()) {
      const size_t count = std::min(ours.size(), width - first);
      read_doubles(reference, row * width + first, {ours.data(), count});
      read_doubles(test, row * width + first, {theirs.data(), count});
      for (size_t i = 0; i < count; ++i) {
        double error = std::abs(ours[i] - theirs[i]);
        if (std::isnan(error))
          error = ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i])) ? 0 : INFINITY;
        ++by_exponent[std::bit_cast<uint64_t>(error) >> 52];
        cells[column_cells[first + i]] = std::max(cells[column_cells[first + i]], error);
        peak = std::max(peak, error);
      }
    }
  }
  ErrorMap map{.exact = by_exponent.front(), .not_finite = by_exponent.back(), .places = {std::move(inner)}};
  for (int exponent = 1; exponent + 1 < std::ssize(by_exponent); ++exponent) {
    if (const uint64_t count = by_exponent[static_cast<size_t>(exponent)]; count > 0)
      map.by_power_of_two[exponent - 1023] = count;
  }
  if (outer.cells.size() > 1) map.places.push_back(std::move(outer));
  return map;
}

}  // namespace twinrun
