#include "detection/reasons.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "detection/limits.h"

namespace twinrun {
namespace {

struct Reason {
  std::string kind;
  std::string evidence;
  bool borderline = false;
};

using Found = std::optional<Reason>;
using Values = std::array<double, predicted_fields.size()>;

constexpr std::array side_names = {"the reference", "the test side"};

Values values_of(const Box& box) {
  Values values{};
  std::ranges::transform(predicted_fields, values.begin(), [&](Field field) { return box[field]; });
  return values;
}

// What is known of the boxes around one unmatched box.
struct Neighbours {
  const Box* other_class = nullptr;  // Unmatched too, and in its place.
  const Box* rival = nullptr;        // Unmatched too, and of its class.
  double rival_overlap = 0;
  const Box* winner = nullptr;  // On the other side, with a score no lower.
  double winner_overlap = 0;
};

// The reasons that are not borderline after all, and whether that is because their boxes are nearly all on one side.
using Withdrawn = std::map<std::string, bool>;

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

  std::vector<UnmatchedBox> explain(const MatchedFrame& frame) {
    std::vector<UnmatchedBox> explained;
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
        const Box& box = left[side][i];
        const Reason reason = reason_for(frame, box, side, around[side][i]);
        UnmatchedBox& entry = explained.emplace_back(side == 0 ? "missing" : "extra", box.line, box.label);
        for (const Field field : predicted_fields) {
          if (box.has(field)) entry.fields[std::string(to_string(field))] = box[field];
        }
        std::tie(entry.reason, entry.evidence, entry.borderline) =
            std::tie(reason.kind, reason.evidence, reason.borderline);
        if (reason.kind == "stale") repeatable.insert(values_of(box));
      }
    }
    for (const auto& [ours, theirs] : frame.pairs) repeatable.insert(values_of(frame.boxes[1][theirs]));
    if (frame.present[1]) std::tie(previous_, previous_name_) = std::pair(std::move(repeatable), frame.name);
    return explained;
  }

 private:
  // A box tips over an edge only as far as the matched boxes are seen to move.
  double margin(const Box& box, Field field = Field::score) const {
    const auto error = std::ranges::find(errors_, to_string(field), &FieldError::field);
    const double most = std::max(matching_.leeway.of(box, field), field == Field::score ? 0.05 : 0);
    return std::clamp(error == errors_.end() ? 0 : 3 * error->p95, std::min(matching_.leeway.finest(box, field), most),
                      most);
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

  // Places 0 to 5 are the faces of the other side's extent, and 6 is below its lowest score.
  std::array<bool, 7> outside(const Box& box, size_t side) const {
    const Limits& there = limits_[1 - side];
    std::array<bool, 7> beyond{};
    const auto centre = centre_of(matching_, box);
    for (size_t axis = 0; axis < 3; ++axis) {
      beyond[axis] = centre[axis] < there.lowest[axis];
      beyond[axis + 3] = centre[axis] > there.highest[axis];
    }
    beyond[6] = box.has(Field::score) && std::isfinite(there.lowest_score) && box[Field::score] < there.lowest_score;
    return beyond;
  }

  void count_outside(const Box& box, size_t side) {
    ++unmatched_[side];
    const auto beyond = outside(box, side);
    for (size_t face = 0; face < beyond.size(); ++face) outside_[side][face] += beyond[face] ? 1 : 0;
  }

  // Some box is always the outermost. It takes several, where losses elsewhere are rare, to show a limit.
  bool is_cut_off(const Box& box, size_t side, size_t face) const {
    const auto count = static_cast<double>(outside_[side][face]);
    const double loss_rate =
        static_cast<double>(unmatched_[side]) / static_cast<double>(std::max<size_t>(limits_[side].boxes, 1));
    return outside(box, side)[face] && count >= 3 && std::pow(loss_rate, count) < 1e-3;
  }

  Found by_threshold(const Box& box, size_t side) const {
    if (!box.has(Field::score)) return std::nullopt;
    const Limits& there = limits_[1 - side];
    const double score = box[Field::score];
    const bool is_apart = is_cut_off(box, side, 6) && there.lowest_score - score > 2 * margin(box);
    if (!is_apart && there.score_threshold && std::abs(score - *there.score_threshold) <= margin(box))
      return Reason{"threshold",
                    fmt::format("its score, {:.4g}, sits at the threshold of {:.4g}", score, *there.score_threshold),
                    true};
    if (!is_cut_off(box, side, 6) && score >= matching_.rules.score_threshold.value_or(-INFINITY)) return std::nullopt;
    return Reason{"threshold",
                  fmt::format("its score is {:.4g}, and {} keeps nothing below {:.4g}: the thresholds differ", score,
                              side_names[1 - side],
                              is_cut_off(box, side, 6) ? there.lowest_score : *matching_.rules.score_threshold)};
  }

  Found by_cap(const MatchedFrame& frame, const Box& box, size_t side) const {
    const size_t count = frame.boxes[1 - side].size();
    if (limits_[1 - side].max_boxes != count || frame.boxes[side].size() < count) return std::nullopt;
    if (!box.has(Field::score) || box[Field::score] > lowest_there_ + margin(box)) return std::nullopt;
    if (frame.boxes[side].size() > count) {
      if (count < 10 && !matching_.rules.max_boxes &&
          frame.unmatched[1 - side].size() + 1 >= frame.unmatched[side].size())
        return std::nullopt;
      return Reason{"cap",
                    fmt::format("{} stops at {} boxes, and all of them score higher", side_names[1 - side], count)};
    }
    const bool is_tie =
        box[Field::score] >= lowest_there_ - margin(box) && highest_there_ > lowest_there_ + 2 * margin(box);
    if (!is_tie || (count < 10 && !matching_.rules.max_boxes)) return std::nullopt;
    return Reason{"cap", fmt::format("both sides stop at {} boxes, and its score ties for the last place", count),
                  true};
  }

  Found by_range(const Box& box, size_t side) const {
    const auto centre = centre_of(matching_, box);
    const std::vector<double>& range = matching_.rules.range;
    const size_t axes = range.size() / 2;
    const double leeway = margin(box, matching_.view == View::picture ? Field::x1 : Field::x);
    Found at_edge;
    for (size_t axis = 0; axis < axes; ++axis) {
      const double past = std::max(range[axis] - centre[axis], centre[axis] - range[axis + axes]);
      Reason reason{"range",
                    fmt::format("its {} is {:.5g}, {} the range of {:g} to {:g}", "xyz"[axis], centre[axis],
                                past > leeway ? "outside" : "at the edge of", range[axis], range[axis + axes]),
                    past <= leeway};
      if (past > leeway) return reason;
      if (past >= -leeway) at_edge = reason;
    }
    for (size_t face = 0; face < 6 && range.empty(); ++face) {
      if (!is_cut_off(box, side, face)) continue;
      const Limits& there = limits_[1 - side];
      return Reason{"range", fmt::format("its {} is {:.5g}, and {} has no box {} {:.5g}", "xyz"[face % 3],
                                         centre[face % 3], side_names[1 - side], face < 3 ? "below" : "above",
                                         (face < 3 ? there.lowest : there.highest)[face % 3])};
    }
    return at_edge;
  }

  Found by_nms(const Box& box, size_t side, const Neighbours& near) const {
    const Limits& there = limits_[1 - side];
    const bool ties = near.rival != nullptr && box.has(Field::score) && near.rival->has(Field::score) &&
                      std::abs((*near.rival)[Field::score] - box[Field::score]) <= margin(box);
    const auto nms_iou = there.nms_iou ? there.nms_iou : limits_[side].nms_iou;
    if (ties && nms_iou && near.rival_overlap > *nms_iou) {
      return Reason{"nms",
                    fmt::format("on {} a neighbour with the same score won in NMS (line {}, IoU {:.2f})",
                                side_names[1 - side], near.rival->line, near.rival_overlap),
                    true};
    }
    if (near.winner == nullptr) return std::nullopt;
    const Solid flat = matching_.flat(box);
    const double leeway = margin(box, matching_.view == View::picture ? Field::x1 : Field::x);
    const double slack = std::min(2 * leeway / std::min(flat.dx, flat.dy), 0.05);
    const bool at_edge = there.nms_iou && std::abs(near.winner_overlap - *there.nms_iou) <= slack;
    if (!at_edge && near.winner_overlap <= there.nms_iou.value_or(std::max(there.largest_overlap, 0.3)))
      return std::nullopt;
    return Reason{"nms",
                  fmt::format("on {} a neighbour won in NMS (line {}, IoU {:.3f}); {}", side_names[1 - side],
                              near.winner->line, near.winner_overlap,
                              at_edge ? fmt::format("that overlap sits at the threshold of {:g}", *there.nms_iou)
                                      : "that side keeps no overlap so large"),
                  at_edge};
  }

  Reason reason_for(const MatchedFrame& frame, const Box& box, size_t side, const Neighbours& near) const {
    if (!is_finite(box)) return {"not_finite", "it holds NaN or infinity"};
    if (near.other_class != nullptr)
      return {"class_changed", fmt::format("{} has it as class {}", side_names[1 - side], near.other_class->label)};
    if (side == 1 && previous_.contains(values_of(box)))
      return {"stale", fmt::format("it repeats a box of the frame before, {}, to the last digit", previous_name_)};
    const Reason last =
        !frame.present[1 - side] ? Reason{"no_frame", fmt::format("{} lacks this frame", side_names[1 - side])}
        : near.rival_overlap > 0.1
            ? Reason{"displaced", fmt::format("line {} of {} is near it (IoU {:.2f}), but too far to match",
                                              near.rival->line, side_names[1 - side], near.rival_overlap)}
            : Reason{"unexplained"};
    const std::array found = {by_threshold(box, side), by_nms(box, side, near), by_cap(frame, box, side),
                              by_range(box, side)};
    // Below another threshold, whatever else is near the box is chance.
    if (found[0] && !found[0]->borderline) return *found[0];
    Reason real = last;
    const auto is_real = [](const Found& each) { return each && !each->borderline; };
    if (const auto* first = std::ranges::find_if(found, is_real); first != found.end() && last.kind != "displaced")
      real = **first;
    for (const Found& each : found) {
      if (each && each->borderline && !withdrawn_.contains(each->kind)) return *each;
    }
    const auto is_withdrawn = [&](const Found& each) { return each && each->borderline && withdrawn_.at(each->kind); };
    const auto* edge = std::ranges::find_if(found, is_withdrawn);
    if (real.kind != "unexplained" || edge == found.end()) return real;
    return {(*edge)->kind, (*edge)->evidence + ", but so do too many others on its side for rounding"};
  }

  const Matching& matching_;
  const std::vector<FieldError>& errors_;
  Withdrawn withdrawn_;
  std::array<Limits, 2> limits_;
  std::array<size_t, 2> unmatched_{};
  std::array<std::array<size_t, 7>, 2> outside_{};
  std::set<Values> previous_;  // The test side's boxes that were real in the frame before, or stale already.
  std::string previous_name_;
  double lowest_there_ = 0;  // Scores on the other side of the present frame.
  double highest_there_ = 0;
};

// Rounding tips a few boxes over an edge, and both ways. Many, or all one way, show that the edge itself has moved.
Withdrawn beyond_rounding(const Matching& matching, const std::vector<std::vector<UnmatchedBox>>& frames) {
  double matched = 0;
  for (const MatchedFrame& frame : matching.frames) matched += static_cast<double>(frame.pairs.size());
  std::map<std::string, std::array<double, 2>> counts;
  for (const auto& frame : frames) {
    for (const UnmatchedBox& box : frame) counts[box.reason][box.status == "extra" ? 1 : 0] += box.borderline ? 1 : 0;
  }
  Withdrawn withdrawn;
  for (const auto& [reason, sides] : counts) {
    const bool one_way = std::abs(sides[0] - sides[1]) > 3.5 * std::sqrt(sides[0] + sides[1]);
    if (one_way || std::ranges::max(sides) > 2 + matched / (reason == "threshold" ? 4 : 10))
      withdrawn[reason] = one_way;
  }
  return withdrawn;
}

}  // namespace

std::vector<std::vector<UnmatchedBox>> explain_unmatched(const Matching& matching,
                                                         const std::vector<FieldError>& errors) {
  const auto is_whole = [](const MatchedFrame& frame) {
    return frame.unmatched[0].empty() && frame.unmatched[1].empty();
  };
  std::vector<std::vector<UnmatchedBox>> explained(matching.frames.size());
  if (std::ranges::all_of(matching.frames, is_whole)) return explained;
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
