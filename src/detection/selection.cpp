#include "detection/selection.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "detection/clipping.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr std::array selecting_sides = {"the reference", "the test side"};

// What NMS takes for an overlap.
struct NmsKind {
  bool across_classes = false;
  bool corners_as_sizes = false;  // As when x1 y1 x2 y2 go to OpenCV's NMSBoxes, which takes x y w h.
};

// From the usual to the rare, which would explain more boxes by chance.
constexpr std::array<NmsKind, 4> nms_kinds = {{{false, false}, {true, false}, {false, true}, {true, true}}};

// A frame's boxes, as one side has selected among them.
struct Selected {
  Boxes kept;
  std::vector<bool> is_shared;  // For each of `kept`: the other side has it too.
  Boxes lost;                   // Only the other side has them.
  ClippingEdges edges;          // NMS has seen other overlaps of the boxes that touch them.
};

std::array<Selected, 2> selected_in(const Matching& matching, const MatchedFrame& frame) {
  std::array<Selected, 2> sides;
  for (size_t side = 0; side < 2; ++side)
    sides[side] = {frame.boxes[side], std::vector<bool>(frame.boxes[side].size())};
  const auto weigh = [&](const Box& a, const Box& b) -> std::optional<double> {
    const double ratio = matching.rounding.worst_ratio(a, b);
    return same_class(a, b) && ratio <= policy::close_agreement_in_bounds ? std::optional(1 + 1 / (1 + ratio))
                                                                          : std::nullopt;
  };
  for (const auto& [i, j] : best_pairs(matching, frame.boxes[0], frame.boxes[1], 0, weigh))
    sides[0].is_shared[i] = sides[1].is_shared[j] = true;
  for (size_t side = 0; side < 2; ++side) {
    if (matching.view == View::picture) sides[side].edges = ClippingEdges(frame.boxes[side]);
    for (size_t i = 0; i < frame.boxes[side].size(); ++i) {
      if (!sides[side].is_shared[i]) sides[1 - side].lost.push_back(frame.boxes[side][i]);
    }
  }
  return sides;
}

// The chance that `lost` boxes, drawn from these and `kept` others, are all the most extreme.
double chance_of_extremes(size_t lost, size_t kept) {
  double chance = 1;
  for (size_t i = 1; i <= lost; ++i) chance *= static_cast<double>(i) / static_cast<double>(kept + i);
  return chance;
}

// Explains the boxes that one side lacks.
class SelectionSearch {
 public:
  SelectionSearch(const Matching& matching, size_t side, std::vector<Selected> frames)
      : matching_(matching), side_(side), frames_(std::move(frames)) {
    for (const Selected& frame : frames_) {
      kept_ += frame.kept.size();
      lost_ += frame.lost.size();
      for (const Box& box : frame.kept) lowest_ = std::min(lowest_, box[Field::score]);
    }
    for (const NmsKind& kind : lost_ > 0 ? std::span(nms_kinds) : std::span<const NmsKind>()) {
      if (kind.corners_as_sizes && matching.view != View::picture) break;
      if (const Suppression found = suppression_by(kind); found.count > best_.count && is_telling(found)) best_ = found;
    }
  }

  // How many of the lost boxes are explained, and how many not. Those that cannot be known count as neither.
  std::array<size_t, 2> explained_and_not() const {
    size_t most = 0;
    for (const Selected& frame : frames_) most = std::max(most, frame.kept.size());
    size_t open = 0;
    for (const Selected& frame : frames_) {
      const bool may_be_full = frame.kept.size() == most && most % policy::smallest_trusted_box_cap == 0;
      open += static_cast<size_t>(std::ranges::count_if(frame.lost, [&](const Box& box) {
        return box[Field::score] >= lowest_ && !(may_be_full && is_lowest(box, frame)) && !is_near_edge(box, frame) &&
               !has_moved_twin(box, frame) &&
               (best_.count == 0 || overlap_with_better(box, frame, best_.kind)[0] <= best_.most_kept);
      }));
    }
    return {best_.count + below_threshold(false).size(), open};
  }

  std::optional<ProvedCause> nms_cause(const SelectionSearch& other) const {
    // A box that is lost to a neighbour which only this side has follows from what the other side's rules did. And if
    // the other side measures the overlap otherwise, the two thresholds cannot be compared.
    if (best_.by_shared == 0 || (is_capped() && loses_only_lowest()) ||
        (other.best_.kind.corners_as_sizes && other.best_.count > best_.count))
      return std::nullopt;
    const std::string rule = best_.kind.corners_as_sizes ? "reads the corners x2 and y2 as a width and a height"
                             : best_.kind.across_classes ? "ignores classes"
                                                         : "allows less overlap";
    return ProvedCause{
        CauseKind::nms,
        fmt::format(
            "the NMS of {} {}{}: {} that it lacks {} a better one by an IoU of {:.2f} or more, and no two that it "
            "keeps by more than {:.2f}",
            selecting_sides[side_], rule,
            best_.kind.corners_as_sizes && best_.kind.across_classes ? ", and ignores classes" : "",
            counted(best_.count, "box"), best_.count == 1 ? "overlaps" : "overlap", best_.least_lost, best_.most_kept),
        best_.kind.corners_as_sizes ? "OpenCV's NMSBoxes takes x, y, width and height. Convert the corners first."
        : best_.kind.across_classes ? "Run NMS for each class on both sides, or across classes on both."
                                    : "Give both sides one threshold for the IoU."};
  }

  std::optional<ProvedCause> threshold_cause() const {
    const std::vector<double> scores = below_threshold(true);
    if (scores.empty() || chance_of_extremes(scores.size(), kept_) > policy::selection_by_chance || is_capped())
      return std::nullopt;
    return ProvedCause{
        CauseKind::score_threshold,
        fmt::format("{} has a higher score threshold, between {:.3g} and {:.3g}: it lacks {} below that",
                    selecting_sides[side_], std::ranges::max(scores), lowest_, counted(scores.size(), "box")),
        "Give both sides one threshold, and apply it to the same score."};
  }

 private:
  struct Suppression {
    NmsKind kind;
    double most_kept = 0;
    double least_lost = 1;
    size_t count = 0;  // Of the lost boxes that are not below the side's lowest score.
    size_t by_shared = 0;
  };

  double overlap(const Box& a, const Box& b, const NmsKind& kind) const {
    if (!kind.across_classes && !same_class(a, b)) return 0;
    const auto solid = [&](const Box& box) {
      using enum Field;
      return kind.corners_as_sizes ? Solid{box[x1] + box[x2] / 2, box[y1] + box[y2] / 2, 0, box[x2], box[y2]}
                                   : matching_.flat(box);
    };
    return iou(solid(a), solid(b));
  }

  // The largest overlap with a kept box that scores no lower: of all, and of those that the other side lacks.
  std::array<double, 2> overlap_with_better(const Box& box, const Selected& frame, const NmsKind& kind) const {
    std::array<double, 2> largest{};
    const double least = box[Field::score] - matching_.rounding.of(box, Field::score);
    for (size_t i = 0; i < std::min(frame.kept.size(), policy::most_boxes_for_overlaps); ++i) {
      const Box& other = frame.kept[i];
      if (&other == &box || other[Field::score] < least || frame.edges.touch(box) || frame.edges.touch(other)) continue;
      const double share = overlap(box, other, kind);
      largest = {std::max(largest[0], share), std::max(largest[1], frame.is_shared[i] ? 0 : share)};
    }
    return largest;
  }

  Suppression suppression_by(const NmsKind& kind) const {
    Suppression found{kind};
    for (const Selected& frame : frames_) {
      for (const Box& box : frame.kept)
        found.most_kept = std::max(found.most_kept, overlap_with_better(box, frame, kind)[0]);
    }
    for (const Selected& frame : frames_) {
      for (const Box& box : frame.lost) {
        const auto [largest, with_own] = overlap_with_better(box, frame, kind);
        if (box[Field::score] < lowest_ || largest <= found.most_kept || has_moved_twin(box, frame)) continue;
        ++found.count;
        found.by_shared += with_own > found.most_kept ? 0 : 1;
        found.least_lost = std::min(found.least_lost, largest);
      }
    }
    return found;
  }

  bool is_telling(const Suppression& found) const {
    return chance_of_extremes(found.count, kept_) <= policy::selection_by_chance / std::size(nms_kinds) ||
           (!found.kind.corners_as_sizes && found.least_lost > policy::lowest_assumed_nms_iou);
  }

  // The scores of the lost boxes that lie below all that the side has kept.
  std::vector<double> below_threshold(bool unless_suppressed) const {
    std::vector<double> scores;
    for (const Selected& frame : frames_) {
      for (const Box& box : frame.lost) {
        if (!(box[Field::score] < lowest_ - matching_.rounding.of(box, Field::score))) continue;
        const bool may_be_nms =
            is_near_edge(box, frame) || overlap_with_better(box, frame, best_.kind)[0] >
                                            (best_.count > 0 ? best_.most_kept : policy::lowest_assumed_nms_iou);
        if (!unless_suppressed || !may_be_nms) scores.push_back(box[Field::score]);
      }
    }
    return scores;
  }

  // The side may have the very box in another place, as when it has clipped it.
  bool has_moved_twin(const Box& box, const Selected& frame) const {
    for (size_t i = 0; i < frame.kept.size(); ++i) {
      const Box& other = frame.kept[i];
      if (!frame.is_shared[i] && overlap(box, other, {}) > 0 &&
          std::abs(other[Field::score] - box[Field::score]) <= matching_.rounding.of(box, Field::score))
        return true;
    }
    return false;
  }

  bool is_near_edge(const Box& box, const Selected& frame) const {
    return frame.edges.touch(box) || std::ranges::any_of(frame.kept, [&](const Box& other) {
             return frame.edges.touch(other) && other[Field::score] >= box[Field::score] &&
                    overlap(box, other, best_.kind) > policy::lowest_assumed_nms_iou;
           });
  }

  static bool is_lowest(const Box& box, const Selected& frame) {
    return std::ranges::all_of(frame.kept, [&](const Box& other) { return other[Field::score] >= box[Field::score]; });
  }

  bool loses_only_lowest() const {
    return std::ranges::all_of(frames_, [](const Selected& frame) {
      return std::ranges::all_of(frame.lost, [&](const Box& box) { return is_lowest(box, frame); });
    });
  }

  // A cap on a frame's boxes cuts off the lowest too, but only in frames that are full.
  bool is_capped() const {
    size_t most = 0;
    size_t losing = 0;
    for (const Selected& frame : frames_) most = std::max(most, frame.kept.size());
    for (const Selected& frame : frames_) {
      if (!frame.lost.empty() && frame.kept.size() < most) return false;
      losing += frame.lost.empty() ? 0 : 1;
    }
    return losing > 1 || most % policy::smallest_trusted_box_cap == 0;
  }

  const Matching& matching_;
  size_t side_;
  std::vector<Selected> frames_;
  size_t kept_ = 0;
  size_t lost_ = 0;
  double lowest_ = INFINITY;
  Suppression best_;
};

}  // namespace

std::vector<ProvedCause> selection_causes(const Matching& matching, const std::vector<MatchedFrame>& frames) {
  std::array<std::vector<Selected>, 2> sides;
  size_t boxes = 0;
  size_t shared = 0;
  for (const MatchedFrame& frame : frames) {
    const auto has_scores = [](const Boxes& side) {
      return std::ranges::all_of(side, [](const Box& box) { return box.has(Field::score) && is_finite(box); });
    };
    if (!frame.present[0] || !frame.present[1] || boxes > policy::box_sample_size) continue;
    if (!std::ranges::all_of(frame.boxes, has_scores)) return {};
    const std::array<Selected, 2> selected = selected_in(matching, frame);
    for (size_t side = 0; side < 2; ++side) sides[side].push_back(selected[side]);
    boxes += std::min(frame.boxes[0].size(), frame.boxes[1].size());
    shared += frame.boxes[0].size() - selected[1].lost.size();
  }
  if (shared < policy::fewest_close_agreements || 2 * shared < boxes) return {};
  const std::array searches = {SelectionSearch(matching, 0, sides[0]), SelectionSearch(matching, 1, sides[1])};
  const std::array counts = {searches[0].explained_and_not(), searches[1].explained_and_not()};
  const size_t explained = counts[0][0] + counts[1][0];
  if (explained * 100 < (explained + counts[0][1] + counts[1][1]) * policy::selected_boxes_percent) return {};
  std::vector<ProvedCause> causes;
  for (const size_t side : {1UL, 0UL}) {
    for (const auto& cause : {searches[side].nms_cause(searches[1 - side]), searches[side].threshold_cause()}) {
      if (cause) causes.push_back(*cause);
    }
  }
  return causes;
}

}  // namespace twinrun
