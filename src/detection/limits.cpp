#include "detection/limits.h"

#include <algorithm>

#include "verdict/policy.h"

namespace twinrun {
namespace {

// Infers a lower threshold, which shows as values that crowd up against a round number and stop there.
std::optional<double> inferred_threshold(std::vector<double> values) {
  if (values.size() < policy::fewest_values_at_threshold) return std::nullopt;
  std::ranges::sort(values);
  const double crowd_width = values[policy::fewest_values_at_threshold - 1] - values.front();
  for (const double step : policy::round_threshold_steps) {
    const double threshold = std::floor(values.front() / step + policy::threshold_margin_in_steps) * step;
    if (crowd_width <= policy::widest_crowd_at_threshold &&
        values.back() - threshold > policy::least_range_past_threshold &&
        values.front() - threshold <= crowd_width * policy::widest_threshold_gap_share + policy::arithmetic_slack)
      return threshold;
  }
  return std::nullopt;
}

// Infers a cap on the number of boxes in a frame. A cap takes boxes only from full frames, and only the worst. So there
// is none if the side loses more of the other's boxes in any other way.
std::optional<size_t> inferred_cap(const Matching& matching, size_t side) {
  size_t most = 0;
  size_t frames_at_most = 0;
  for (const MatchedFrame& frame : matching.frames) {
    if (frame.boxes[side].size() > most) most = frame.boxes[side].size(), frames_at_most = 0;
    frames_at_most += frame.boxes[side].size() == most ? 1 : 0;
  }
  std::array<size_t, 2> losses{};  // That a cap would explain, and the rest.
  for (const MatchedFrame& frame : matching.frames) {
    const Boxes& own = frame.boxes[side];
    for (const size_t index : frame.unmatched[1 - side]) {
      const Box& lost = frame.boxes[1 - side][index];
      const double least = lost[Field::score] - matching.rounding.of(lost, Field::score);
      const bool is_worst = std::ranges::all_of(own, [&](const Box& box) { return box[Field::score] >= least; });
      ++losses[own.size() == most && is_worst ? 0 : 1];
    }
  }
  if (losses[1] > losses[0]) return std::nullopt;
  const bool is_round = most >= policy::round_box_cap && most % policy::round_box_cap == 0;
  const bool recurs = most >= policy::smallest_inferred_box_cap && frames_at_most >= policy::fewest_frames_at_box_cap;
  return is_round || recurs ? std::optional(most) : std::nullopt;
}

}  // namespace

std::array<double, 3> centre_of(const Matching& matching, const Box& box) {
  if (matching.view != View::picture) return {box[Field::x], box[Field::y], box[Field::z]};
  const Solid solid = matching.solid(box);
  return {solid.x, solid.y, 0};
}

DetectorLimits limits_of(const Matching& matching, size_t side) {
  DetectorLimits limits;
  std::vector<double> scores;
  std::vector<double> clearances;  // 1 - IoU, for which the NMS threshold is a lower one, as it is for scores.
  for (const MatchedFrame& frame : matching.frames) {
    const Boxes& boxes = frame.boxes[side];
    std::vector<Footprint> prints;
    for (const Box& box : boxes) {
      if (prints.size() < policy::most_boxes_for_overlaps)
        prints.push_back(footprint(matching.flat(box), is_finite(box) ? 0 : NAN));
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
  limits.score_threshold = rules.score_threshold ? rules.score_threshold : inferred_threshold(scores);
  limits.nms_iou = rules.nms_iou;
  if (const auto clearance = inferred_threshold(clearances);
      clearance > policy::least_nms_iou_below_one && !rules.nms_iou)
    limits.nms_iou = 1 - *clearance;
  limits.max_boxes = rules.max_boxes ? rules.max_boxes : inferred_cap(matching, side);
  return limits;
}

}  // namespace twinrun
