#include "metrics/overlap.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace twinrun {
namespace {

using Point = std::array<double, 2>;

// Clipping a rectangle four times gives at most eight corners. The rest of the room is for corners that rounding adds.
struct Polygon {
  std::array<Point, 24> corners{};
  size_t size = 0;
};

// Clips the polygon to the half-plane where sign * coordinate <= limit.
Polygon cut(const Polygon& polygon, size_t axis, double sign, double limit) {
  Polygon kept;
  for (size_t i = 0; i < polygon.size; ++i) {
    const Point& from = polygon.corners[i];
    const Point& to = polygon.corners[(i + 1) % polygon.size];
    const double from_past = sign * from[axis] - limit;
    const double to_past = sign * to[axis] - limit;
    if (from_past <= 0) kept.corners[kept.size++] = from;
    if ((from_past < 0 && to_past > 0) || (from_past > 0 && to_past < 0)) {
      Point& crossing = kept.corners[kept.size++];
      crossing[axis] = sign * limit;
      crossing[1 - axis] = from[1 - axis] + (to[1 - axis] - from[1 - axis]) * from_past / (from_past - to_past);
    }
  }
  return kept;
}

double shared_length(double distance, double a, double b) {
  return std::max(0.0, std::min({a, b, (a + b) / 2 - std::abs(distance)}));
}

// Clips `b` in the coordinates of `a`, where the edges of `a` are bounds on x and y. No intersection of two general
// lines is computed, so parallel edges need no special case.
double shared_area(const Solid& a, const Solid& b) {
  if (a.yaw == 0 && b.yaw == 0) return shared_length(a.x - b.x, a.dx, b.dx) * shared_length(a.y - b.y, a.dy, b.dy);
  const Point centre = {(b.x - a.x) * std::cos(a.yaw) + (b.y - a.y) * std::sin(a.yaw),
                        (b.y - a.y) * std::cos(a.yaw) - (b.x - a.x) * std::sin(a.yaw)};
  const double cosine = std::cos(b.yaw - a.yaw);
  const double sine = std::sin(b.yaw - a.yaw);
  Polygon polygon;
  for (const auto [along, across] : {Point{0.5, 0.5}, Point{-0.5, 0.5}, Point{-0.5, -0.5}, Point{0.5, -0.5}}) {
    polygon.corners[polygon.size++] = {centre[0] + along * b.dx * cosine - across * b.dy * sine,
                                       centre[1] + along * b.dx * sine + across * b.dy * cosine};
  }
  for (const double sign : {1.0, -1.0}) polygon = cut(cut(polygon, 0, sign, a.dx / 2), 1, sign, a.dy / 2);
  double twice = 0;
  for (size_t i = 0; i < polygon.size; ++i) {
    const Point& next = polygon.corners[(i + 1) % polygon.size];
    twice += polygon.corners[i][0] * next[1] - polygon.corners[i][1] * next[0];
  }
  return std::min({std::abs(twice) / 2, a.dx * a.dy, b.dx * b.dy});
}

std::vector<size_t> by_left_edge(std::span<const Footprint> prints) {
  std::vector<size_t> order;
  for (size_t i = 0; i < prints.size(); ++i) {
    if (prints[i].x1 <= prints[i].x2 && prints[i].y1 <= prints[i].y2) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](size_t i) { return prints[i].x1; });
  return order;
}

}  // namespace

Solid solid_of(const Box& box, View view, bool camera_axes) {
  using enum Field;
  if (view == View::picture)
    return {
        .x = (box[x1] + box[x2]) / 2, .y = (box[y1] + box[y2]) / 2, .dx = box[x2] - box[x1], .dy = box[y2] - box[y1]};
  Solid solid{.x = box[x],
              .y = box[camera_axes ? z : y],
              .dx = box[dx],
              .dy = box[dy],
              .yaw = camera_axes ? -box[yaw] : box[yaw]};
  if (view == View::volume) {
    solid.z = camera_axes ? box[dz] / 2 - box[y] : box[z];
    solid.dz = box[dz];
  }
  return solid;
}

double volume(const Solid& solid) {
  return solid.dx > 0 && solid.dy > 0 && solid.dz > 0 ? solid.dx * solid.dy * solid.dz : 0;
}

double intersection(const Solid& a, const Solid& b) {
  const double height = shared_length(a.z - b.z, a.dz, b.dz);
  return height > 0 && volume(a) > 0 && volume(b) > 0 ? shared_area(a, b) * height : 0;
}

double iou(const Solid& a, const Solid& b) {
  if (volume(a) == 0 && volume(b) == 0) {
    const bool same = centre_distance(a, b) == 0 && a.dx == b.dx && a.dy == b.dy && a.dz == b.dz;
    return same && std::abs(std::sin(a.yaw - b.yaw)) < 1e-12 ? 1 : 0;
  }
  const double shared = intersection(a, b);
  return shared / (volume(a) + volume(b) - shared);
}

double centre_distance(const Solid& a, const Solid& b) { return std::hypot(a.x - b.x, a.y - b.y, a.z - b.z); }

double wrap_angle(double angle) { return std::remainder(angle, 2 * std::numbers::pi); }

Footprint footprint(const Solid& solid, double margin) {
  const double cosine = std::cos(solid.yaw);
  const double sine = std::sin(solid.yaw);
  const double half_x = (std::abs(solid.dx * cosine) + std::abs(solid.dy * sine)) / 2 + margin;
  const double half_y = (std::abs(solid.dx * sine) + std::abs(solid.dy * cosine)) / 2 + margin;
  return {solid.x - half_x, solid.y - half_y, solid.x + half_x, solid.y + half_y};
}

void for_each_touching(std::span<const Footprint> a, std::span<const Footprint> b,
                       const std::function<void(size_t, size_t)>& visit) {
  const std::vector<size_t> a_order = by_left_edge(a);
  const std::vector<size_t> b_order = by_left_edge(b);
  const auto try_pair = [&](size_t i, size_t j) {
    if (a[i].y1 <= b[j].y2 && b[j].y1 <= a[i].y2) visit(i, j);
  };
  // This sweeps from left to right. The rectangle that starts first is tried against those of the other list that start
  // within its width.
  for (size_t i = 0, j = 0; i < a_order.size() && j < b_order.size();) {
    if (a[a_order[i]].x1 <= b[b_order[j]].x1) {
      for (size_t k = j; k < b_order.size() && b[b_order[k]].x1 <= a[a_order[i]].x2; ++k)
        try_pair(a_order[i], b_order[k]);
      ++i;
    } else {
      for (size_t k = i; k < a_order.size() && a[a_order[k]].x1 <= b[b_order[j]].x2; ++k)
        try_pair(a_order[k], b_order[j]);
      ++j;
    }
  }
}

}  // namespace twinrun
