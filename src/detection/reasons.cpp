#include "detection/reasons.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/format.h>

#include "detection/limits.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using MaybeExplanation = std::optional<BoxExplanation>;
using Values = std::array<double, predicted_fields.size()>;

constexpr std::array side_names = {"the reference", "the test side"};

// The ways in which a box can lie beyond all of the other side's boxes. Edges 0 to 2 are below their centres on x, y
// and z, edges 3 to 5 are above them, and the last is below their lowest score.
constexpr size_t score_edge = 6;
constexpr size_t edge_count = 7;

Values values_of(const Box& box) {
  Values values{};
  std::ranges::transform(predicted_fields, values.begin(), [&](Field field) { return box[field]; });
  return values;
}

// The other side's boxes around one unmatched box.
struct Neighbours {
  const Box* other_class = nullptr;  // An unmatched box that would be its partner if classes were ignored.
  const Box* rival = nullptr;        // The unmatched box of its class that overlaps it most.
  double rival_overlap = 0;
  const Box* winner = nullptr;  // A matched box that overlaps it and scores no lower, so may have suppressed it in NMS.
  double winner_overlap = 0;
};

// Why the borderline boxes of one reason are more than rounding explains.
enum class Excess { too_many, one_sided };

// The reasons that no longer make a box borderline.
using Withdrawn = std::map<UnmatchedReason, Excess>;

// Explains the unmatched boxes of each frame. It must be given the frames in order, to recognise stale boxes.
class Explainer {
 public:
  Explainer(const Matching& matching, const std::vector<FieldError>& errors, Withdrawn withdrawn)
      : matching_(matching),
        errors_(errors),
        withdrawn_(std::move(withdrawn)),
        limits_{limits_of(matching, 0), limits_of(matching, 1)} {
    for (const MatchedFrame& frame : matching.frames) {
      for (size_t side = 0; side < 2; ++side) {
        for (const size_t index : frame.unmatched[side]) count_outside(frame.boxes[side][index], side);
      }
    }
  }

  std::vector<ExplainedBox> explain(const MatchedFrame& frame) {
    std::vector<ExplainedBox> explained;
    const std::array<Boxes, 2> left = {unmatched_boxes(frame, 0), unmatched_boxes(frame, 1)};
    const auto around = neighbours(frame, left);
    std::set<Values> repeatable;
    for (size_t side = 0; side < 2; ++side) {
      lowest_there_ = INFINITY;
      highest_there_ = -INFINITY;
      for (const Box& box : frame.boxes[1 - side]) {
        lowest_there_ = std::min(lowest_there_, box[Field::score]);
        highest_there_ = std::max(highest_there_, box[Field::score]);
      }
      for (size_t i = 0; i < left[side].size(); ++i) {
        const Box& box = frame.boxes[side][frame.unmatched[side][i]];
        explained.push_back({reason_for(frame, box, side, around[side][i]),
                             side == 0 ? UnmatchedStatus::missing : UnmatchedStatus::extra, &box});
        if (explained.back().reason == UnmatchedReason::stale) repeatable.insert(values_of(box));
      }
    }
    for (const BoxPair& pair : frame.pairs) repeatable.insert(values_of(frame.boxes[1][pair.second]));
    if (frame.present[1]) std::tie(previous_, previous_name_) = std::pair(std::move(repeatable), frame.name);
    return explained;
  }

 private:
  // How far rounding may have moved this field of the box, judging by how far the matched boxes are seen to move.
  double margin(const Box& box, Field field = Field::score) const {
    const auto error = std::ranges::find(errors_, to_string(field), &FieldError::field);
    const double most =
        std::max(matching_.rounding.of(box, field), field == Field::score ? policy::largest_score_margin : 0);
    return std::clamp(error == errors_.end() ? 0 : policy::box_margin_in_p95 * error->p95,
                      std::min(matching_.rounding.at_fp32(box, field), most), most);
  }

  std::array<std::vector<Neighbours>, 2> neighbours(const MatchedFrame& frame, const std::array<Boxes, 2>& left) const {
    std::array around = {std::vector<Neighbours>(left[0].size()), std::vector<Neighbours>(left[1].size())};
    const auto weigh = [&](const Box& a, const Box& b) { return matching_.nearness(a, b); };
    for (const auto& [i, j] : best_pairs(matching_, left[0], left[1], matching_.rules.distance.value_or(0), weigh)) {
      around[0][i].other_class = &left[1][j];
      around[1][j].other_class = &left[0][i];
    }
    const auto footprints = [&](const Boxes& boxes) {
      std::vector<Footprint> prints;
      for (const Box& box : boxes) prints.push_back(footprint(matching_.flat(box), is_finite(box) ? 0 : NAN));
      return prints;
    };
    for (size_t side = 0; side < 2; ++side) {
      const Boxes& others = frame.boxes[1 - side];
      for_each_touching(footprints(left[side]), footprints(others), [&](size_t i, size_t j) {
        const Box& box = left[side][i];
        Neighbours& found = around[side][i];
        const double share = iou(matching_.flat(box), matching_.flat(others[j]));
        if (std::ranges::binary_search(frame.unmatched[1 - side], j)) {
          if (same_class(box, others[j]) && share > found.rival_overlap)
            found.rival = &others[j], found.rival_overlap = share;
        } else if (others[j][Field::score] >= box[Field::score] - margin(box) && share > found.winner_overlap &&
                   (same_class(box, others[j]) || share > limits_[1 - side].largest_overlap_across_classes)) {
          found.winner = &others[j], found.winner_overlap = share;
        }
      });
    }
    return around;
  }

  // For each edge of the other side's boxes, whether this box lies beyond it.
  std::array<bool, edge_count> outside(const Box& box, size_t side) const {
    const DetectorLimits& there = limits_[1 - side];
    std::array<bool, edge_count> beyond{};
    const auto centre = centre_of(matching_, box);
    for (size_t axis = 0; axis < 3; ++axis) {
      beyond[axis] = centre[axis] < there.lowest[axis];
      beyond[axis + 3] = centre[axis] > there.highest[axis];
    }
    beyond[score_edge] =
        box.has(Field::score) && std::isfinite(there.lowest_score) && box[Field::score] < there.lowest_score;
    return beyond;
  }

  void count_outside(const Box& box, size_t side) {
    ++unmatched_[side];
    const auto beyond = outside(box, side);
    for (size_t edge = 0; edge < beyond.size(); ++edge) outside_[side][edge] += beyond[edge] ? 1 : 0;
  }

  // Whether the box lies beyond this edge, together with too many other lost boxes for that to be chance.
  bool is_cut_off(const Box& box, size_t side, size_t edge) const {
    const auto count = static_cast<double>(outside_[side][edge]);
    const double loss_rate =
        static_cast<double>(unmatched_[side]) / static_cast<double>(std::max<size_t>(limits_[side].boxes, 1));
    return outside(box, side)[edge] && count >= policy::fewest_boxes_cut_off &&
           std::pow(loss_rate, count) < policy::cut_off_by_chance;
  }

  MaybeExplanation by_threshold(const Box& box, size_t side) const {
    if (!box.has(Field::score)) return std::nullopt;
    const DetectorLimits& there = limits_[1 - side];
    const double score = box[Field::score];
    const bool is_below_all = is_cut_off(box, side, score_edge);
    const bool is_apart = is_below_all && there.lowest_score - score > policy::distinct_scores_in_margins * margin(box);
    if (!is_apart && there.score_threshold && std::abs(score - *there.score_threshold) <= margin(box))
      return BoxExplanation{
          UnmatchedReason::threshold,
          fmt::format("its score, {:.4g}, sits at the threshold of {:.4g}", score, *there.score_threshold), true};
    if (!is_below_all && score >= matching_.rules.score_threshold.value_or(-INFINITY)) return std::nullopt;
    return BoxExplanation{
        UnmatchedReason::threshold,
        fmt::format("its score is {:.4g}, and {} keeps nothing below {:.4g}: the thresholds differ", score,
                    side_names[1 - side], is_below_all ? there.lowest_score : *matching_.rules.score_threshold)};
  }

  MaybeExplanation by_cap(const MatchedFrame& frame, const Box& box, size_t side) const {
    const size_t count = frame.boxes[1 - side].size();
    if (limits_[1 - side].max_boxes != count || frame.boxes[side].size() < count) return std::nullopt;
    if (!box.has(Field::score) || box[Field::score] > lowest_there_ + margin(box)) return std::nullopt;
    const bool may_be_chance = count < policy::smallest_trusted_box_cap && !matching_.rules.max_boxes;
    if (frame.boxes[side].size() > count) {
      if (may_be_chance && frame.unmatched[1 - side].size() + 1 >= frame.unmatched[side].size()) return std::nullopt;
      return BoxExplanation{UnmatchedReason::cap, fmt::format("{} stops at {} boxes, and all of them score higher",
                                                              side_names[1 - side], count)};
    }
    const bool is_tie = box[Field::score] >= lowest_there_ - margin(box) &&
                        highest_there_ > lowest_there_ + policy::distinct_scores_in_margins * margin(box);
    if (!is_tie || may_be_chance) return std::nullopt;
    return BoxExplanation{UnmatchedReason::cap,
                          fmt::format("both sides stop at {} boxes, and its score ties for the last place", count),
                          true};
  }

  MaybeExplanation by_range(const Box& box, size_t side) const {
    const auto centre = centre_of(matching_, box);
    const std::vector<double>& range = matching_.rules.range;
    const size_t axes = range.size() / 2;
    const double position_margin = margin(box, matching_.view == View::picture ? Field::x1 : Field::x);
    MaybeExplanation at_edge;
    for (size_t axis = 0; axis < axes; ++axis) {
      const double past = std::max(range[axis] - centre[axis], centre[axis] - range[axis + axes]);
      BoxExplanation reason{
          UnmatchedReason::range,
          fmt::format("its {} is {:.5g}, {} the range of {:g} to {:g}", "xyz"[axis], centre[axis],
                      past > position_margin ? "outside" : "at the edge of", range[axis], range[axis + axes]),
          past <= position_margin};
      if (past > position_margin) return reason;
      if (past >= -position_margin) at_edge = reason;
    }
    for (size_t edge = 0; edge < score_edge && range.empty(); ++edge) {
      if (!is_cut_off(box, side, edge)) continue;
      const DetectorLimits& there = limits_[1 - side];
      return BoxExplanation{UnmatchedReason::range,
                            fmt::format("its {} is {:.5g}, and {} has no box {} {:.5g}", "xyz"[edge % 3],
                                        centre[edge % 3], side_names[1 - side], edge < 3 ? "below" : "above",
                                        (edge < 3 ? there.lowest : there.highest)[edge % 3])};
    }
    return at_edge;
  }

  MaybeExplanation by_nms(const Box& box, size_t side, const Neighbours& near) const {
    const DetectorLimits& there = limits_[1 - side];
    const bool ties = near.rival != nullptr && box.has(Field::score) && near.rival->has(Field::score) &&
                      std::abs((*near.rival)[Field::score] - box[Field::score]) <= margin(box);
    const auto nms_iou = there.nms_iou ? there.nms_iou : limits_[side].nms_iou;
    if (ties && nms_iou && near.rival_overlap > *nms_iou) {
      return BoxExplanation{UnmatchedReason::nms,
                            fmt::format("on {} a neighbour with the same score won in NMS (line {}, IoU {:.2f})",
                                        side_names[1 - side], near.rival->line, near.rival_overlap),
                            true};
    }
    if (near.winner == nullptr) return std::nullopt;
    const Solid flat = matching_.flat(box);
    const double position_margin = margin(box, matching_.view == View::picture ? Field::x1 : Field::x);
    const double slack = std::min(policy::nms_slack_in_margins * position_margin / std::min(flat.dx, flat.dy),
                                  policy::largest_nms_slack);
    const bool at_edge = there.nms_iou && std::abs(near.winner_overlap - *there.nms_iou) <= slack;
    if (!at_edge &&
        near.winner_overlap <= there.nms_iou.value_or(std::max(there.largest_overlap, policy::lowest_assumed_nms_iou)))
      return std::nullopt;
    return BoxExplanation{
        UnmatchedReason::nms,
        fmt::format("on {} a neighbour won in NMS (line {}, IoU {:.3f}); {}", side_names[1 - side], near.winner->line,
                    near.winner_overlap,
                    at_edge ? fmt::format("that overlap sits at the threshold of {:g}", *there.nms_iou)
                            : "that side keeps no overlap so large"),
        at_edge};
  }

  BoxExplanation reason_for(const MatchedFrame& frame, const Box& box, size_t side, const Neighbours& near) const {
    if (!is_finite(box)) return {UnmatchedReason::not_finite, "it holds NaN or infinity"};
    if (near.other_class != nullptr)
      return {UnmatchedReason::class_changed,
              fmt::format("{} has it as class {}", side_names[1 - side], near.other_class->label)};
    if (side == 1 && previous_.contains(values_of(box)))
      return {UnmatchedReason::stale,
              fmt::format("it repeats a box of the frame before, {}, to the last digit", previous_name_)};
    if (frame.boxes[1 - side].empty() && has_blank_frames_[1 - side])
      return {UnmatchedReason::unexplained, fmt::format("{} has no box at all in this frame", side_names[1 - side])};
    BoxExplanation fallback =
        !frame.present[1 - side]
            ? BoxExplanation{UnmatchedReason::no_frame, fmt::format("{} lacks this frame", side_names[1 - side])}
        : near.rival_overlap > policy::displaced_box_iou
            ? BoxExplanation{UnmatchedReason::displaced,
                             fmt::format("line {} of {} is near it (IoU {:.2f}), but too far to match",
                                         near.rival->line, side_names[1 - side], near.rival_overlap)}
            : BoxExplanation{UnmatchedReason::unexplained};
    const std::array found = {by_threshold(box, side), by_nms(box, side, near), by_cap(frame, box, side),
                              by_range(box, side)};
    // If the score thresholds differ, that settles it, and whatever else is near the box is there by chance.
    if (found[0] && !found[0]->borderline) return *found[0];
    // A borderline reason comes first, then a displaced box, and then any other real reason.
    for (const MaybeExplanation& each : found) {
      if (each && each->borderline && !withdrawn_.contains(each->reason)) return *each;
    }
    const auto is_real = [](const MaybeExplanation& each) { return each && !each->borderline; };
    if (const auto* first = std::ranges::find_if(found, is_real);
        first != found.end() && fallback.reason != UnmatchedReason::displaced)
      return **first;
    // A withdrawn reason still explains the box if its boxes are on one side, since the threshold then differs.
    const auto is_one_sided = [&](const MaybeExplanation& each) {
      return each && each->borderline && withdrawn_.at(each->reason) == Excess::one_sided;
    };
    const auto* one_sided = std::ranges::find_if(found, is_one_sided);
    if (fallback.reason != UnmatchedReason::unexplained || one_sided == found.end()) return fallback;
    return {(*one_sided)->reason, (*one_sided)->evidence + ", but so do too many others on its side for rounding"};
  }

  // Whether the side gives nothing for a frame in which the other has several boxes that no threshold of its would cut.
  bool has_blank_frames(size_t side) const {
    return std::ranges::any_of(matching_.frames, [&](const MatchedFrame& frame) {
      const auto is_sure = [&](const Box& box) { return box[Field::score] > limits_[side].lowest_score + margin(box); };
      return frame.present[side] && frame.boxes[side].empty() &&
             std::ranges::count_if(frame.boxes[1 - side], is_sure) > 1;
    });
  }

  const Matching& matching_;
  const std::vector<FieldError>& errors_;
  Withdrawn withdrawn_;
  std::array<DetectorLimits, 2> limits_;
  std::array<bool, 2> has_blank_frames_ = {has_blank_frames(0), has_blank_frames(1)};
  std::array<size_t, 2> unmatched_{};
  std::array<std::array<size_t, edge_count>, 2>
      outside_{};              // How many of each side's unmatched boxes lie beyond each edge.
  std::set<Values> previous_;  // The test side's boxes in the frame before that were matched, or stale already.
  std::string previous_name_;
  double lowest_there_ = 0;  // The range of the other side's scores in the frame that is being explained.
  double highest_there_ = 0;
};

// The reasons whose borderline boxes are too many, or too one-sided, for rounding to explain.
Withdrawn beyond_rounding(const Matching& matching, const ExplainedFrames& frames) {
  double matched = 0;
  for (const MatchedFrame& frame : matching.frames) matched += static_cast<double>(frame.pairs.size());
  std::map<UnmatchedReason, std::array<double, 2>> counts;
  for (const auto& frame : frames) {
    for (const ExplainedBox& box : frame)
      counts[box.reason][box.status == UnmatchedStatus::extra ? 1 : 0] += box.borderline ? 1 : 0;
  }
  Withdrawn withdrawn;
  for (const auto& [reason, sides] : counts) {
    const double matched_per_box = reason == UnmatchedReason::threshold ? policy::matched_per_borderline_score
                                                                        : policy::matched_per_other_borderline;
    if (std::abs(sides[0] - sides[1]) > policy::one_sided_in_deviations * std::sqrt(sides[0] + sides[1])) {
      withdrawn[reason] = Excess::one_sided;
    } else if (std::ranges::max(sides) > policy::borderline_boxes_always_allowed + matched / matched_per_box) {
      withdrawn[reason] = Excess::too_many;
    }
  }
  return withdrawn;
}

}  // namespace

ExplainedFrames explain_unmatched(const Matching& matching, const std::vector<FieldError>& errors) {
  const auto is_whole = [](const MatchedFrame& frame) {
    return frame.unmatched[0].empty() && frame.unmatched[1].empty();
  };
  ExplainedFrames explained(matching.frames.size());
  if (std::ranges::all_of(matching.frames, is_whole)) return explained;
  // When a reason is withdrawn, its boxes may turn to another borderline reason, so all are explained again.
  for (Withdrawn withdrawn;;) {
    Explainer explainer(matching, errors, withdrawn);
    std::ranges::transform(matching.frames, explained.begin(),
                           [&](const MatchedFrame& frame) { return explainer.explain(frame); });
    Withdrawn more = beyond_rounding(matching, explained);
    if (more.empty()) return explained;
    withdrawn.merge(more);
  }
}

}  // namespace twinrun
