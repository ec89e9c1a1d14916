#include "detection/matching.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/text.h"
#include "metrics/assignment.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// Whether the boxes have the fields that this view needs. A detector fills the KITTI columns that it does not predict
// with -1, so there the values must be positive too.
bool has_view(const BoxSet& set, View view) {
  const Field needed = view == View::picture ? Field::x2 : view == View::bev ? Field::dx : Field::dz;
  bool any = false;
  bool used = false;
  for (const BoxList& frame : set.frames) {
    for (const Box& box : frame.boxes) {
      if (!box.has(needed)) return false;
      any = true;
      used = used || !set.camera_axes || box[needed] > 0;
    }
  }
  return used || !any;
}

View view_for(const BoxSet& reference, const BoxSet& test, const std::string& asked) {
  if (!asked.empty() && std::ranges::count(view_names, asked) == 0)
    fail_input("--overlap is '{}'; it takes 2d, bev or 3d", asked);
  for (const View view : {View::volume, View::bev, View::picture}) {
    if (!asked.empty() && asked != view_names[static_cast<size_t>(view)]) continue;
    const bool same_axes = view == View::picture || reference.camera_axes == test.camera_axes;
    if (same_axes && has_view(reference, view) && has_view(test, view)) return view;
  }
  fail_input(
      "the two sides have no {} in common. 2d needs corners in a picture; bev and 3d need a centre and sizes, in "
      "the same axes on both sides, and KITTI's are the camera's. Check --format and --overlap",
      asked.empty() ? "kind of box" : asked + " boxes");
}

void check_rules(const BoxRules& rules) {
  if (!(rules.iou > 0) || rules.iou > 1) fail_input("--iou is {}; it must be above 0, and at most 1", rules.iou);
  if (rules.distance && !(*rules.distance > 0)) fail_input("--distance is {}; it must be above 0", *rules.distance);
  if (!rules.range.empty() && rules.range.size() != 4 && rules.range.size() != 6)
    fail_input("--range has {}; it takes x1,y1,x2,y2 or x1,y1,z1,x2,y2,z2", counted(rules.range.size(), "number"));
}

// COCO calls a picture 139 where its file is 000000000139. So leading zeros are ignored, unless two frames of one side
// would then have the same name.
std::vector<MatchedFrame> pair_frames(std::array<BoxSet*, 2> sets) {
  const auto bare = [](const std::string& name) {
    return parse_integer(name) ? std::to_string(*parse_integer(name)) : name;
  };
  bool distinct = true;
  for (const BoxSet* set : sets) {
    std::map<std::string, int> seen;
    for (const BoxList& frame : set->frames) distinct = ++seen[bare(frame.name)] == 1 && distinct;
  }
  std::vector<MatchedFrame> frames;
  std::map<std::string, size_t> places;
  for (size_t side = 0; side < 2; ++side) {
    for (BoxList& list : sets[side]->frames) {
      const auto [place, is_new] = places.try_emplace(distinct ? bare(list.name) : list.name, frames.size());
      MatchedFrame& frame = is_new ? frames.emplace_back(list.name) : frames[place->second];
      frame.present[side] = true;
      frame.boxes[side] = std::move(list.boxes);
    }
  }
  std::ranges::stable_sort(frames, natural_less, &MatchedFrame::name);
  return frames;
}

// Pairs identical rows that occur many times on both sides, which keeps them out of the far slower assignment.
std::vector<BoxPair> pair_repeats(const std::array<Boxes, 2>& boxes) {
  const bool is_large = std::min(boxes[0].size(), boxes[1].size()) > policy::most_boxes_without_repeat_search;
  std::map<std::pair<std::string_view, std::array<double, field_count>>, std::array<std::vector<size_t>, 2>> groups;
  for (size_t side = 0; side < 2 && is_large; ++side) {
    for (size_t i = 0; i < boxes[side].size(); ++i) {
      std::array<double, field_count> values{};
      for (const Field field : predicted_fields) values[static_cast<size_t>(field)] = boxes[side][i][field];
      if (is_finite(boxes[side][i])) groups[{boxes[side][i].label, values}][side].push_back(i);
    }
  }
  std::vector<BoxPair> pairs;
  for (const auto& [key, places] : groups) {
    const size_t count = std::min(places[0].size(), places[1].size());
    for (size_t k = 0; count >= policy::fewest_repeats_of_a_row && k < count; ++k)
      pairs.emplace_back(places[0][k], places[1][k]);
  }
  return pairs;
}

void list_unmatched(MatchedFrame& frame) {
  for (size_t side = 0; side < 2; ++side) {
    std::vector<bool> paired(frame.boxes[side].size());
    for (const auto& [i, j] : frame.pairs) paired[side == 0 ? i : j] = true;
    frame.unmatched[side].clear();
    for (size_t i = 0; i < paired.size(); ++i) {
      if (!paired[i]) frame.unmatched[side].push_back(i);
    }
  }
}

void match_frame(const Matching& matching, MatchedFrame& frame) {
  frame.pairs = pair_repeats(frame.boxes);
  list_unmatched(frame);
  const auto weigh = [&](const Box& a, const Box& b) {
    return same_class(a, b) ? matching.nearness(a, b) : std::nullopt;
  };
  for (const auto& [i, j] : best_pairs(matching, unmatched_boxes(frame, 0), unmatched_boxes(frame, 1),
                                       matching.rules.distance.value_or(0), weigh))
    frame.pairs.emplace_back(frame.unmatched[0][i], frame.unmatched[1][j]);
  list_unmatched(frame);
}

}  // namespace

bool same_class(const Box& a, const Box& b) { return a.label == b.label || a.label.empty() || b.label.empty(); }

Boxes unmatched_boxes(const MatchedFrame& frame, size_t side) {
  Boxes boxes;
  for (const size_t index : frame.unmatched[side]) boxes.push_back(frame.boxes[side][index]);
  return boxes;
}

std::optional<double> Matching::nearness(const Box& reference, const Box& test) const {
  const Solid a = solid(reference);
  const Solid b = solid(test);
  if (rules.distance) {
    const double distance = centre_distance(a, b);
    return distance <= *rules.distance ? std::optional(1 - distance / *rules.distance / 2) : std::nullopt;
  }
  const double share = iou(a, b);
  if (share >= rules.iou - policy::iou_slack) return share;
  // A box that was clipped to a line has almost no overlap even with itself, so its fields are compared instead.
  const double margin =
      policy::thin_box_in_bounds * rounding.at_fp32(reference, view == View::picture ? Field::x1 : Field::dx);
  const bool thin = std::min(a.dx, a.dy) <= margin || (view == View::volume && a.dz <= margin);
  return thin && rounding.worst_ratio(reference, test) <= 1 ? std::optional(1.0) : std::nullopt;
}

std::vector<BoxPair> best_pairs(const Matching& matching, const Boxes& reference, const Boxes& test, double reach,
                                const std::function<std::optional<double>(const Box&, const Box&)>& weigh) {
  const auto footprints = [&](const Boxes& boxes) {
    std::vector<Footprint> prints;
    for (const Box& box : boxes) {
      const double margin =
          reach / 2 + matching.rounding.of(box, matching.view == View::picture ? Field::x1 : Field::x);
      prints.push_back(footprint(matching.solid(box), is_finite(box) ? margin : NAN));
    }
    return prints;
  };
  std::vector<std::vector<Candidate>> rows(reference.size());
  for_each_touching(footprints(reference), footprints(test), [&](size_t i, size_t j) {
    const auto weight = weigh(reference[i], test[j]);
    if (!weight) return;
    // Between boxes in the same place, the score decides.
    const bool scored = reference[i].has(Field::score) && test[j].has(Field::score);
    const double gap = scored ? std::min(std::abs(difference(reference[i], test[j], Field::score)), 1.0) : 0;
    rows[i].push_back({j, *weight * (1 - gap * policy::score_gap_penalty_percent / 100)});
  });
  std::vector<BoxPair> pairs;
  const auto chosen = assign(rows, test.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i]) pairs.emplace_back(i, *chosen[i]);
  }
  return pairs;
}

Matching match_boxes(BoxSet reference, BoxSet test, const BoxRules& rules, Precision precision) {
  check_rules(rules);
  for (BoxSet* set : {&reference, &test}) {
    for (BoxList& frame : set->frames)
      std::erase_if(frame.boxes, [](const Box& box) { return box.label == "DontCare"; });
  }
  Matching matching{rules, view_for(reference, test, rules.overlap), reference.camera_axes,
                    RoundingBounds(reference, test, precision)};
  matching.frames = pair_frames({&reference, &test});
  parallel_for(matching.frames.size(), [&](size_t i) { match_frame(matching, matching.frames[i]); });
  return matching;
}

Matching match_boxes(BoxSet reference, BoxSet test, const BoxesOptions& options) {
  BoxRules rules = options.rules;
  if (const auto least = options.min_score) {
    // Rounding may push a box across this limit, as across the detector's own threshold.
    rules.score_threshold = std::max(*least, rules.score_threshold.value_or(*least));
    for (BoxSet* set : {&reference, &test}) {
      for (BoxList& frame : set->frames)
        std::erase_if(frame.boxes, [&](const Box& box) { return box.has(Field::score) && box[Field::score] < *least; });
    }
  }
  return match_boxes(std::move(reference), std::move(test), rules, options.precision);
}

}  // namespace twinrun
