// KITTI's camera geometry.
#pragma once

#include "core/box.h"
#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// A Camera holds one frame's calibration, which maps the lidar's axes to the camera's and projects into its picture.
class Camera {
 public:
  // `size` is the picture's height and width.
  Camera(const fs::path& calibration, std::array<int64_t, 2> size);

  // Returns the points that lie inside the picture, since KITTI labels nothing outside it.
  Tensor in_view(const Tensor& cloud) const;
  // Converts a box, given by its centre in the lidar's axes, to a KITTI label in the way that OpenPCDet does.
  Box to_label(const Box& box) const;

 private:
  using Point = std::array<double, 3>;
  Point to_camera(const Point& point) const;
  // Projects a point in the camera's axes to its column, row and depth.
  Point to_picture(const Point& point) const;

  std::vector<double> projection_;
  std::vector<double> rectification_;
  std::vector<double> from_lidar_;
  double height_;
  double width_;
};

}  // namespace twinrun
