#include "metrics/kitti_ap.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include <fmt/format.h>

#include "core/parallel.h"
#include "core/text.h"
#include "metrics/overlap.h"

namespace twinrun {
namespace {

struct Difficulty {
  std::string_view name;
  double min_height = 0;
  double max_occlusion = 0;
  double max_truncation = 0;
};

constexpr std::array<Difficulty, 3> difficulties = {
    {{"easy", 40, 0, 0.15}, {"moderate", 25, 1, 0.3}, {"hard", 25, 2, 0.5}}};
// For each of kitti_classes, the label that looks so much like it that detecting one is not a false positive.
constexpr std::array<std::string_view, 3> lookalikes = {"van", "person_sitting", ""};
// For each of kitti_classes, the IoU that a match must exceed.
constexpr std::array strict_least_iou = {0.7, 0.5, 0.5};
constexpr std::array loose_least_iou = {0.5, 0.25, 0.25};
constexpr size_t recall_points = 41;

// How a detection takes part in scoring a class. A match with an ignored detection or label is neither right nor wrong.
enum class Role { counts, ignored, unrelated };

// How the counts of true and false positives change when the score threshold falls to `score`.
struct Event {
  double score = 0;
  uint32_t frame = 0;
  double right = 0;
  double wrong = 0;
  double similarity = 0;
};

// The matches for one class, view and difficulty.
struct KittiCurve {
  std::vector<uint32_t> truth_frames;
  std::vector<Event> hits;  // The true positives. The score thresholds are picked among their scores.
  std::vector<Event> events;
};

// The IoU of a and b. With `own` it is instead the share of a that lies in b, which DontCare regions use.
double kitti_overlap(const Box& a, const Box& b, View view, bool own) {
  using enum Field;
  const Solid ours = solid_of(a, view, true);
  const Solid theirs = solid_of(b, view, true);
  // 2D overlaps are computed from the corners, as in the devkit. Boxes in whole pixels often meet the threshold
  // exactly, so the rounding must be the same.
  const double shared = view != View::picture ? intersection(ours, theirs)
                                              : std::max(0.0, std::min(a[x2], b[x2]) - std::max(a[x1], b[x1])) *
                                                    std::max(0.0, std::min(a[y2], b[y2]) - std::max(a[y1], b[y1]));
  return shared > 0 ? shared / (own ? volume(ours) : volume(ours) + volume(theirs) - shared) : 0;
}

// Matches the detections of one frame to its labels of one class.
class FrameMatch {
 public:
  FrameMatch(const std::vector<Box>& truth, const std::vector<Box>& detections, size_t kind, View view, double least)
      : detections_(detections), name_(lowercase(std::string(kitti_classes[kind]))), in_dont_care_(detections.size()) {
    for (const Box& box : truth) {
      const std::string label = lowercase(box.label);
      const bool dont_care = label == "dontcare";
      if (!dont_care && label != name_ && label != lookalikes[kind]) continue;
      if (!dont_care) labels_.push_back({&box, label == name_});
      for (size_t j = 0; j < detections.size(); ++j) {
        const double share = kitti_overlap(detections[j], box, view, dont_care);
        if (share > least && dont_care) in_dont_care_[j] = true;
        if (share > least && !dont_care) labels_.back().near.emplace_back(j, share);
      }
    }
  }

  void add_to(KittiCurve& curve, const Difficulty& difficulty, uint32_t frame) {
    set_roles(difficulty);
    std::vector<bool> is_candidate(detections_.size());
    std::vector<bool> taken(detections_.size());
    for (const Label& label : labels_) {
      if (label.counts) curve.truth_frames.push_back(frame);
      std::optional<size_t> best;
      for (const auto& [j, share] : label.near) {
        is_candidate[j] = roles_[j] != Role::unrelated;
        if (is_candidate[j] && !taken[j] && (!best || score(j) > score(*best))) best = j;
      }
      if (best) taken[*best] = true;
      if (best && label.counts && roles_[*best] == Role::counts) curve.hits.push_back({score(*best), frame});
    }
    std::vector<size_t> candidates;
    for (size_t j = 0; j < detections_.size(); ++j) {
      if (is_candidate[j]) candidates.push_back(j);
      if (is_wrong_if_unmatched(j)) curve.events.push_back({score(j), frame, 0, 1});
    }
    std::ranges::sort(candidates, std::greater(), [&](size_t j) { return score(j); });
    Event before;
    for (const size_t j : candidates) {
      const Event now = match_from(score(j));
      curve.events.push_back(
          {score(j), frame, now.right - before.right, now.wrong - before.wrong, now.similarity - before.similarity});
      before = now;
    }
  }

 private:
  struct Label {
    const Box* box = nullptr;
    bool of_class = false;
    bool counts = false;
    std::vector<std::pair<size_t, double>> near;
  };

  double score(size_t detection) const { return detections_[detection][Field::score]; }
  bool is_wrong_if_unmatched(size_t j) const { return roles_[j] == Role::counts && !in_dont_care_[j]; }

  void set_roles(const Difficulty& difficulty) {
    using enum Field;
    for (Label& label : labels_) {
      const Box& box = *label.box;
      label.counts = label.of_class && box[y2] - box[y1] > difficulty.min_height &&
                     box[occluded] <= difficulty.max_occlusion && box[truncated] <= difficulty.max_truncation;
    }
    roles_.clear();
    for (const Box& box : detections_) {
      roles_.push_back(std::abs(box[y2] - box[y1]) < difficulty.min_height ? Role::ignored
                       : lowercase(box.label) == name_                     ? Role::counts
                                                                           : Role::unrelated);
    }
  }

  // Matches the detections whose score reaches the threshold. `wrong` comes out negative: every detection starts as a
  // false positive, and each match takes one away.
  Event match_from(double threshold) const {
    Event found;
    std::vector<bool> taken(detections_.size());
    for (const Label& label : labels_) {
      std::optional<size_t> best;
      double best_share = -1;
      for (const auto& [j, share] : label.near) {
        const double claim = roles_[j] == Role::counts ? share : 0;
        if (roles_[j] != Role::unrelated && !taken[j] && score(j) >= threshold && claim > best_share)
          best = j, best_share = claim;
      }
      if (!best) continue;
      taken[*best] = true;
      found.wrong -= is_wrong_if_unmatched(*best) ? 1 : 0;
      if (!label.counts || roles_[*best] != Role::counts) continue;
      ++found.right;
      found.similarity += (1 + std::cos((*label.box)[Field::alpha] - detections_[*best][Field::alpha])) / 2;
    }
    return found;
  }

  const std::vector<Box>& detections_;
  std::string name_;
  std::vector<Label> labels_;
  std::vector<bool> in_dont_care_;
  std::vector<Role> roles_;
};

// The scores of the hits whose recall is nearest to each of 0, 1/40, ... 1.
std::vector<double> thresholds_of(const KittiCurve& curve, Weights weights, double labels) {
  std::vector<double> scores;
  for (const Event& hit : curve.hits) scores.insert(scores.end(), weights[hit.frame], hit.score);
  std::vector<double> thresholds;
  double wanted = 0;
  for (size_t i = 0; i < scores.size() && thresholds.size() < recall_points; ++i) {
    const bool next_is_nearer =
        static_cast<double>(i + 2) / labels - wanted < wanted - static_cast<double>(i + 1) / labels;
    if (next_is_nearer && i + 1 < scores.size()) continue;
    thresholds.push_back(scores[i]);
    wanted += 1.0 / (recall_points - 1);
  }
  return thresholds;
}

// Returns the precision averaged over 11 and over 40 recall points, then the same two for orientation similarity.
// `precisions` receives the 41 points of the curve.
std::array<double, 4> averages(const KittiCurve& curve, Weights weights, std::vector<double>* precisions = nullptr) {
  double labels = 0;
  for (const uint32_t frame : curve.truth_frames) labels += weights[frame];
  if (labels == 0) return {NAN, NAN, NAN, NAN};
  std::vector<std::array<double, 2>> points;
  Event total;
  auto event = curve.events.begin();
  for (const double threshold : thresholds_of(curve, weights, labels)) {
    for (; event != curve.events.end() && event->score >= threshold; ++event) {
      total.right += event->right * weights[event->frame];
      total.wrong += event->wrong * weights[event->frame];
      total.similarity += event->similarity * weights[event->frame];
    }
    const double counted = std::max(total.right + total.wrong, 1.0);
    points.push_back({total.right / counted, total.similarity / counted});
  }
  std::array<double, 4> sums{};
  if (precisions != nullptr) precisions->resize(std::max<size_t>(points.size(), recall_points));
  for (size_t kind = 0; kind < 2; ++kind) {
    double best = 0;
    for (size_t i = points.size(); i-- > 0;) {
      best = std::max(best, points[i][kind]);
      if (precisions != nullptr && kind == 0) (*precisions)[i] = best;
      if (i % 4 == 0) sums[2 * kind] += best;
      if (i > 0) sums[2 * kind + 1] += best;
    }
  }
  return {sums[0] / 11, sums[1] / 40, sums[2] / 11, sums[3] / 40};
}

struct Part {
  size_t kind = 0;
  View view = View::picture;
  bool with_orientation = false;
  std::array<KittiCurve, 3> curves;
};

// Lists the classes and views that can be scored. In KITTI's format a detector marks what it does not predict with
// -1000 for a position, -1 for a size or a corner, and -10 for alpha.
std::vector<Part> parts_for(const std::vector<BoxList>& detections) {
  using enum Field;
  constexpr double no_position = -1000;
  constexpr double no_alpha = -10;
  std::array<bool, 3> has_view{};
  bool any = false;
  bool has_alpha = true;
  for (const BoxList& frame : detections) {
    for (const Box& box : frame.boxes) {
      const bool on_ground = box[x] != no_position && box[z] != no_position && box[dx] > 0 && box[dy] > 0;
      has_view = {has_view[0] || box[x1] >= 0, has_view[1] || on_ground,
                  has_view[2] || (on_ground && box[y] != no_position && box[dz] > 0)};
      has_alpha = has_alpha && box[alpha] != no_alpha;
      any = true;
    }
  }
  std::vector<Part> parts;
  for (size_t kind = 0; kind < kitti_classes.size(); ++kind) {
    for (const View view : {View::picture, View::bev, View::volume}) {
      if (!any || has_view[static_cast<size_t>(view)])
        parts.push_back({kind, view, has_alpha && view == View::picture});
    }
  }
  return parts;
}

}  // namespace

Scorer kitti_scorer(const std::vector<BoxList>& truth, const std::vector<BoxList>& detections, bool loose) {
  const auto parts = std::make_shared<std::vector<Part>>(parts_for(detections));
  parallel_for(parts->size(), [&](size_t index) {
    Part& part = (*parts)[index];
    const bool is_loose = loose && part.view != View::picture;
    const double least = (is_loose ? loose_least_iou : strict_least_iou)[part.kind];
    for (uint32_t frame = 0; frame < truth.size(); ++frame) {
      FrameMatch match(truth[frame].boxes, detections[frame].boxes, part.kind, part.view, least);
      for (size_t level = 0; level < difficulties.size(); ++level)
        match.add_to(part.curves[level], difficulties[level], frame);
    }
    for (KittiCurve& curve : part.curves) {
      for (auto* list : {&curve.hits, &curve.events}) std::ranges::stable_sort(*list, std::greater(), &Event::score);
    }
  });
  Scorer scorer;
  for (const Part& part : *parts) {
    constexpr std::array view_names = {"bbox", "bev", "3d"};
    for (size_t i = 0; i < (part.with_orientation ? 4 : 2); ++i) {
      for (const Difficulty& difficulty : difficulties) {
        scorer.names.push_back(fmt::format("{}/{}/{}/{}", kitti_classes[part.kind],
                                           i < 2 ? view_names[static_cast<size_t>(part.view)] : "aos",
                                           i % 2 == 0 ? "R11" : "R40", difficulty.name));
      }
    }
    const std::string name =
        fmt::format("{}/{}/R40/moderate", kitti_classes[part.kind], view_names[static_cast<size_t>(part.view)]);
    averages(part.curves[1], std::vector<uint32_t>(truth.size(), 1), &scorer.curves[name]);
  }
  scorer.values = [parts](Weights weights) {
    std::vector<double> values;
    for (const Part& part : *parts) {
      std::vector<std::array<double, 4>> levels;
      for (const KittiCurve& curve : part.curves) levels.push_back(averages(curve, weights));
      for (size_t i = 0; i < (part.with_orientation ? 4 : 2); ++i) {
        for (const auto& level : levels) values.push_back(level[i]);
      }
    }
    return values;
  };
  return scorer;
}

}  // namespace twinrun
