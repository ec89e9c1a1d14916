#include "evaluation/dataset/camera.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/arrays.h"
#include "core/fail.h"
#include "formats/table.h"

namespace twinrun {
namespace {

// Multiplies a point by a matrix of three rows. A fourth column, if there is one, is a translation.
std::array<double, 3> times(const std::vector<double>& matrix, const std::array<double, 3>& point) {
  const size_t columns = matrix.size() / 3;
  std::array<double, 3> result{};
  for (size_t row = 0; row < 3; ++row) {
    for (size_t k = 0; k < columns; ++k) result[row] += matrix[row * columns + k] * (k < 3 ? point[k] : 1);
  }
  return result;
}

}  // namespace

Camera::Camera(const fs::path& calibration, std::array<int64_t, 2> size)
    : height_(static_cast<double>(size[0])), width_(static_cast<double>(size[1])) {
  const std::vector<Row> rows = read_table(calibration);
  const auto matrix = [&](const std::string& name, size_t count) {
    std::vector<double> values;
    for (const Row& row : rows) {
      for (size_t i = 1; row.cells.front() == name + ":" && i < row.cells.size(); ++i)
        values.push_back(number_in(row.cells[i]).value_or(NAN));
    }
    if (values.size() != count || std::ranges::any_of(values, [](double value) { return !std::isfinite(value); }))
      fail_input("{} needs a line '{}:' with {} numbers, as KITTI's calibration has", calibration.string(), name,
                 count);
    return values;
  };
  projection_ = matrix("P2", 12);
  rectification_ = matrix("R0_rect", 9);
  from_lidar_ = matrix("Tr_velo_to_cam", 12);
}

Camera::Point Camera::to_camera(const Point& point) const { return times(rectification_, times(from_lidar_, point)); }

Camera::Point Camera::to_picture(const Point& point) const {
  const Point projected = times(projection_, point);
  return {projected[0] / point[2], projected[1] / point[2], point[2]};
}

Tensor Camera::in_view(const Tensor& cloud) const {
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < cloud.shape()[0]; ++i) {
    const float* point = cloud.values<float>().data() + i * cloud.shape()[1];
    const auto [column, row, depth] = to_picture(to_camera({point[0], point[1], point[2]}));
    if (depth > 0 && column >= 0 && column < width_ && row >= 0 && row < height_) kept.push_back(i);
  }
  return take(cloud, 0, kept);
}

Box Camera::to_label(const Box& box) const {
  using enum Field;
  Box label = box;
  const Point bottom = to_camera({box[x], box[y], box[z] - box[dz] / 2});
  const double turn = -box[yaw] - std::numbers::pi / 2;
  std::array<double, 4> corners = {width_ - 1, height_ - 1, 0, 0};
  for (int corner = 0; corner < 8; ++corner) {
    const double along = box[dx] * (corner % 2 == 0 ? 0.5 : -0.5);
    const double across = box[dy] * (corner % 4 < 2 ? 0.5 : -0.5);
    const Point at = to_picture({bottom[0] + along * std::cos(turn) + across * std::sin(turn),
                                 bottom[1] - (corner < 4 ? 0 : box[dz]),
                                 bottom[2] - along * std::sin(turn) + across * std::cos(turn)});
    const double column = std::clamp(at[0], 0.0, width_ - 1);
    const double row = std::clamp(at[1], 0.0, height_ - 1);
    corners = {std::min(corners[0], column), std::min(corners[1], row), std::max(corners[2], column),
               std::max(corners[3], row)};
  }
  for (const auto& [field, value] : {std::pair{x, bottom[0]},
                                     {y, bottom[1]},
                                     {z, bottom[2]},
                                     {yaw, turn},
                                     {alpha, turn + std::atan2(box[y], box[x])},
                                     {x1, corners[0]},
                                     {y1, corners[1]},
                                     {x2, corners[2]},
                                     {y2, corners[3]}})
    label.set(field, value);
  return label;
}

}  // namespace twinrun
