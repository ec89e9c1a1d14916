// Programs clip their boxes to the picture as a last step, which hides where those boxes were.
#pragma once

#include <algorithm>
#include <cmath>

#include "detection/matching.h"

namespace twinrun {

// The edges that the boxes of one frame may have been clipped to: zero, and a far one that is whole, as a size is.
class ClippingEdges {
 public:
  ClippingEdges() = default;
  explicit ClippingEdges(const Boxes& boxes) {
    for (size_t i = 0; i < corners.size() && !boxes.empty(); ++i) {
      const auto [least, most] = std::ranges::minmax(boxes, {}, [&](const Box& box) { return box[corners[i]]; });
      const double edge = is_far(i) ? most[corners[i]] : least[corners[i]];
      if (is_far(i) ? edge == std::floor(edge) : edge == 0) edges_[i] = edge;
    }
  }

  bool touch(const Box& box) const {
    return std::ranges::any_of(std::array{0UL, 1UL, 2UL, 3UL}, [&](size_t i) { return box[corners[i]] == edges_[i]; });
  }

  // Clips a box that has been moved. A side of it that lay on an edge before stays there.
  void clip(Box& box, const Box& before) const {
    for (size_t i = 0; i < corners.size(); ++i) {
      const Field field = corners[i];
      if (before[field] == edges_[i] || (is_far(i) ? box[field] > edges_[i] : box[field] < edges_[i]))
        box.set(field, edges_[i]);
    }
  }

 private:
  static constexpr std::array corners = {Field::x1, Field::y1, Field::x2, Field::y2};
  static bool is_far(size_t corner) { return corner >= 2; }

  std::array<double, 4> edges_ = {NAN, NAN, NAN, NAN};
};

}  // namespace twinrun
