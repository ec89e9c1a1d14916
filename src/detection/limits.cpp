#include "detection/limits.h"

#include <algorithm>

namespace twinrun {
namespace {

// A limit shows as values that crowd up against a round number and stop there. One extreme value alone may be the very
// box that was lost. `distances` are the values' distances from an origin beyond the limit.
std::optional<double> crowded_edge(std::vector<double> distances) {
  constexpr size_t crowd = 8;
  if (distances.size() < crowd) return std::nullopt;
  std::ranges::sort(distances);
  const double spread = distances[crowd - 1] - distances.front();
  for (const double grid : {0.05, 0.01, 0.001}) {
    const double edge = std::floor(distances.front() / grid + 1e-3) * grid;
    if (spread <= 0.05 && distances.back() - edge > 0.1 && distances.front() - edge <= spread / 2 + 1e-9) return edge;
  }
  return std::nullopt;
}

std::optional<size_t> cap_of(const Matching& matching, size_t side) {
  size_t most = 0;
  size_t frames_at_most = 0;
  for (const MatchedFrame& frame : matching.frames) {
    if (frame.boxes[side].size() > most) most = frame.boxes[side].size(), frames_at_most = 0;
    frames_at_most += frame.boxes[side].size() == most ? 1 : 0;
  }
  const bool is_usual = most >= 50 && most % 50 == 0;
  return is_usual || (most >= 5 && frames_at_most >= 3) ? std::optional(most) : std::nullopt;
}

}  // namespace

std::array<double, 3> centre_of(const Matching& matching, const Box& box) {
  if (matching.view != View::picture) return {box[Field::x], box[Field::y], box[Field::z]};
  const Solid solid = matching.solid(box);
  return {solid.x, solid.y, 0};
}

Limits limits_of(const Matching& matching, size_t side) {
  // Enough to show NMS at work, and it keeps the pairs of a frame few.
  constexpr size_t most_for_overlaps = 2000;
  Limits limits;
  std::vector<double> scores;
  std::vector<double> clearances;
  for (const MatchedFrame& frame : matching.frames) {
    const Boxes& boxes = frame.boxes[side];
    std::vector<Footprint> prints;
    for (const Box& box : boxes) {
      if (prints.size() < most_for_overlaps) prints.push_back(footprint(matching.flat(box), is_finite(box) ? 0 : NAN));
      if (!is_finite(box)) continue;
      ++limits.boxes;
      if (box.has(Field::score)) scores.push_back(box[Field::score]);
      const auto centre = centre_of(matching, box);
      for (size_t axis = 0; axis < 3; ++axis) {
        limits.lowest[axis] = std::min(limits.lowest[axis], centre[axis]);
        limits.highest[axis] = std::max(limits.highest[axis], centre[axis]);
      }
    }
    for_each_touching(prints, prints, [&](size_t i, size_t j) {
      const double share = i < j ? iou(matching.flat(boxes[i]), matching.flat(boxes[j])) : 0;
      const bool alike = same_class(boxes[i], boxes[j]);
      double& largest = alike ? limits.largest_overlap : limits.largest_overlap_across_classes;
      largest = std::max(largest, share);
      if (alike && share > 0) clearances.push_back(1 - share);
    });
  }
  if (!scores.empty()) limits.lowest_score = std::ranges::min(scores);
  const BoxRules& rules = matching.rules;
  limits.score_threshold = rules.score_threshold ? rules.score_threshold : crowded_edge(scores);
  limits.nms_iou = rules.nms_iou;
  if (const auto clearance = crowded_edge(clearances); clearance > 0.1 && !rules.nms_iou)
    limits.nms_iou = 1 - *clearance;
  limits.max_boxes = rules.max_boxes ? rules.max_boxes : cap_of(matching, side);
  return limits;
}

}  // namespace twinrun
