// Exact overlaps of boxes that may be rotated about the vertical axis.
#pragma once

#include <functional>
#include <span>

#include "core/box.h"

namespace twinrun {

// A box given by its centre, sizes and rotation. A 2D box has z = 0 and dz = 1.
struct Solid {
  double x = 0;
  double y = 0;
  double z = 0;
  double dx = 0;
  double dy = 0;
  double dz = 1;
  double yaw = 0;
};

// Which geometry of a box is used: its 2D corners, its bird's-eye view, or its 3D volume.
enum class View { picture, bev, volume };

Solid solid_of(const Box& box, View view, bool camera_axes);

// Zero if a size is not positive.
double volume(const Solid& solid);
double intersection(const Solid& a, const Solid& b);
// The IoU of two boxes without volume is 1 if they are identical, and 0 otherwise.
double iou(const Solid& a, const Solid& b);
double centre_distance(const Solid& a, const Solid& b);
// Returns the same direction as an angle in [-pi, pi].
double wrap_angle(double angle);

// The axis-aligned rectangle around a box, seen from above.
struct Footprint {
  double x1 = 0;
  double y1 = 0;
  double x2 = 0;
  double y2 = 0;
};

Footprint footprint(const Solid& solid, double margin = 0);

// Calls visit(i, j) where a[i] and b[j] touch, without trying all pairs. A footprint with NaN touches nothing.
void for_each_touching(std::span<const Footprint> a, std::span<const Footprint> b,
                       const std::function<void(size_t, size_t)>& visit);

}  // namespace twinrun
