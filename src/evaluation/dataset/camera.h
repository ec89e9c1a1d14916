// KITTI's calibration: from the lidar's axes to the camera's, and into its picture.
#pragma once

#include "core/box.h"
#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

class Camera {
 public:
  // `size` is the picture's height and width.
  Camera(const fs::path& calibration, std::array<int64_t, 2> size);

  // The points that the picture shows; KITTI labels nothing else.
  Tensor in_view(const Tensor& cloud) const;
  // A box by its centre in the lidar's axes as a KITTI label, the way OpenPCDet converts it.
  Box to_label(const Box& box) const;

 private:
  using Point = std::array<double, 3>;
  Point to_camera(const Point& point) const;
  // Column, row and depth.
  Point to_picture(const Point& point) const;

  std::vector<double> projection_;
  std::vector<double> rectification_;
  std::vector<double> from_lidar_;
  double height_;
  double width_;
};

}  // namespace twinrun
