#include "metrics/coco_ap.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/parallel.h"

namespace twinrun {
namespace {

constexpr size_t iou_levels = 10;  // IoU 0.5, 0.55, ... 0.95.
constexpr uint16_t all_levels = (1 << iou_levels) - 1;
constexpr size_t most_detections = 100;
constexpr size_t metric_count = 12;
// The ranges of area: all, small, medium and large. An area on a boundary belongs to both ranges.
constexpr std::array<std::pair<double, double>, 4> size_ranges = {
    {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};

// These thresholds are computed exactly as NumPy's linspace does, because an IoU or a recall often equals one of them
// to the last bit.
double iou_level(size_t level) {
  return level == iou_levels - 1 ? 0.95 : static_cast<double>(level) * ((0.95 - 0.5) / 9) + 0.5;
}
double recall_level(size_t level) { return level == 100 ? 1 : static_cast<double>(level) * 0.01; }

bool is_within(double area, size_t range) {
  return area >= size_ranges[range].first && area <= size_ranges[range].second;
}

// How one detection was matched. `found` and `ignored` have one bit for each IoU threshold.
struct Outcome {
  uint32_t image = 0;
  uint16_t found = 0;
  uint16_t ignored = 0;
  uint8_t rank = 0;  // The rank by score among the picture's detections of the same category.
};

// The matches of one category within one range of area.
struct CocoCurve {
  std::vector<Outcome> outcomes;  // The highest score first.
  std::vector<uint32_t> truth_images;
};

using Group = std::span<const Instance* const>;

double coco_overlap(const Instance& detection, const Instance& truth, bool masks) {
  double shared = 0;
  if (masks) {
    shared = static_cast<double>(intersection_area(*detection.mask, *truth.mask));
  } else {
    const auto length = [&](size_t axis) {
      return std::min(detection.box[axis] + detection.box[axis + 2], truth.box[axis] + truth.box[axis + 2]) -
             std::max(detection.box[axis], truth.box[axis]);
    };
    shared = length(0) > 0 && length(1) > 0 ? length(0) * length(1) : 0;
  }
  if (shared == 0) return 0;
  const auto size = [&](const Instance& each) {
    return masks ? static_cast<double>(area(*each.mask)) : each.box[2] * each.box[3];
  };
  return shared / (truth.crowd ? size(detection) : size(detection) + size(truth) - shared);
}

// Matches the detections of one picture, in order of falling score, to the labels that they overlap most at each IoU
// threshold.
class Matcher {
 public:
  void start(Group truth) {
    truth_ = truth;
    taken_.assign(truth.size(), {});
  }

  std::array<Outcome, 4> add(const Instance& detection, size_t rank, bool masks) {
    near_.clear();
    for (size_t i = 0; i < truth_.size(); ++i) {
      if (const double share = coco_overlap(detection, *truth_[i], masks); share >= iou_level(0))
        near_.emplace_back(i, share);
    }
    std::array<Outcome, 4> outcomes;
    for (size_t range = 0; range < outcomes.size(); ++range) {
      Outcome& outcome =
          outcomes[range] = {.image = static_cast<uint32_t>(detection.image), .rank = static_cast<uint8_t>(rank)};
      for (size_t level = 0; level < iou_levels && !near_.empty(); ++level) take_best(range, level, outcome);
      if (!is_within(detection.area, range)) outcome.ignored = all_levels & ~outcome.found;
    }
    return outcomes;
  }

 private:
  void take_best(size_t range, size_t level, Outcome& outcome) {
    const auto bit = static_cast<uint16_t>(1 << level);
    std::optional<size_t> best;
    // As in pycocotools, a label that counts is preferred to an ignored one, and a tie goes to the last label.
    std::pair<bool, double> best_claim = {false, 0};
    for (const auto& [index, share] : near_) {
      const Instance& truth = *truth_[index];
      if (share < iou_level(level) || ((taken_[index][range] & bit) != 0 && !truth.crowd)) continue;
      const std::pair claim = {!truth.crowd && is_within(truth.area, range), share};
      if (claim >= best_claim) best = index, best_claim = claim;
    }
    if (!best) return;
    taken_[*best][range] |= bit;
    (best_claim.first ? outcome.found : outcome.ignored) |= bit;
  }

  Group truth_;
  std::vector<std::array<uint16_t, 4>> taken_;
  std::vector<std::pair<size_t, double>> near_;
};

std::array<CocoCurve, 4> curves_of(std::vector<const Instance*>& truth, std::vector<const Instance*>& detections,
                                   bool masks) {
  std::ranges::stable_sort(truth, {}, &Instance::image);
  // The sort keys are copied so that sorting does not dereference the pointers. Equal scores keep the order of the
  // file.
  std::vector<std::tuple<int64_t, double, const Instance*>> keyed;
  keyed.reserve(detections.size());
  for (const Instance* each : detections) keyed.emplace_back(each->image, -each->score, each);
  std::ranges::sort(keyed);

  std::vector<std::array<Outcome, 4>> outcomes;
  std::vector<std::pair<double, size_t>> order;
  outcomes.reserve(keyed.size());
  Matcher matcher;
  for (size_t i = 0, rank = 0; i < keyed.size(); ++i, ++rank) {
    const auto& [image, negated_score, detection] = keyed[i];
    if (i == 0 || image != std::get<0>(keyed[i - 1])) {
      matcher.start(std::ranges::equal_range(truth, image, {}, &Instance::image));
      rank = 0;
    }
    if (rank >= most_detections) continue;
    order.emplace_back(negated_score, outcomes.size());
    outcomes.push_back(matcher.add(*detection, rank, masks));
  }
  std::ranges::sort(order);
  std::array<CocoCurve, 4> curves;
  for (size_t range = 0; range < curves.size(); ++range) {
    for (const auto& [score, index] : order) {
      if (outcomes[index][range].ignored != all_levels) curves[range].outcomes.push_back(outcomes[index][range]);
    }
    for (const Instance* each : truth) {
      if (!each->crowd && is_within(each->area, range))
        curves[range].truth_images.push_back(static_cast<uint32_t>(each->image));
    }
  }
  return curves;
}

struct Step {
  double found = 0;
  double counted = 0;
};

// For each of 101 recall thresholds, the best precision at that recall or any higher one.
using Precisions = std::array<double, 101>;

Precisions precisions_of(const std::vector<Step>& steps, double labels) {
  Precisions precisions{};
  double best = 0;
  size_t next = steps.size();
  for (size_t level = 101; level-- > 0;) {
    for (; next > 0 && steps[next - 1].found / labels >= recall_level(level); --next)
      best = std::max(best, steps[next - 1].found / (steps[next - 1].counted + std::numeric_limits<double>::epsilon()));
    precisions[level] = best;
  }
  return precisions;
}

struct Summary {
  std::array<double, iou_levels> precision{};
  double mean_precision = 0;
  Precisions at_half_overlap{};
  std::array<double, 3> recall{};  // With 1, 10 and 100 detections a picture.
};

std::optional<Summary> summarize(const CocoCurve& curve, Weights weights,
                                 std::array<std::vector<Step>, iou_levels>& steps) {
  double labels = 0;
  for (const uint32_t image : curve.truth_images) labels += weights[image];
  if (labels == 0) return std::nullopt;
  for (auto& each : steps) each.clear();
  Summary summary;
  std::array<double, iou_levels> found{};
  std::array<double, iou_levels> ignored{};
  uint64_t seen = 0;
  for (const Outcome& outcome : curve.outcomes) {
    const uint32_t weight = weights[outcome.image];
    seen += weight;
    if ((outcome.found | outcome.ignored) == 0 || weight == 0) continue;
    for (unsigned bits = outcome.ignored; bits != 0; bits &= bits - 1) ignored[std::countr_zero(bits)] += weight;
    for (unsigned bits = outcome.found; bits != 0; bits &= bits - 1) {
      const int level = std::countr_zero(bits);
      steps[level].push_back({found[level] += weight, static_cast<double>(seen) - ignored[level]});
    }
    for (size_t cap = outcome.rank < 1 ? 0 : outcome.rank < 10 ? 1 : 2; cap < 3; ++cap)
      summary.recall[cap] += 1.0 * weight * std::popcount(outcome.found);
  }
  for (double& recall : summary.recall) recall /= labels * iou_levels;
  for (size_t level = 0; level < iou_levels; ++level) {
    const Precisions precisions = precisions_of(steps[level], labels);
    if (level == 0) summary.at_half_overlap = precisions;
    summary.precision[level] = std::accumulate(precisions.rbegin(), precisions.rend(), 0.0) / 101;
    summary.mean_precision += summary.precision[level];
  }
  summary.mean_precision /= iou_levels;
  return summary;
}

std::vector<double> class_values(const std::array<CocoCurve, 4>& curves, Weights weights,
                                 std::optional<Precisions>* curve = nullptr) {
  thread_local std::array<std::vector<Step>, iou_levels> steps;
  std::vector<double> values(metric_count, NAN);
  for (size_t range = 0; range < curves.size(); ++range) {
    const auto summary = summarize(curves[range], weights, steps);
    if (!summary) continue;
    values[range == 0 ? 0 : 2 + range] = summary->mean_precision;
    values[8 + range] = summary->recall[2];
    if (range > 0) continue;
    if (curve != nullptr) *curve = summary->at_half_overlap;
    values[1] = summary->precision[0];
    values[2] = summary->precision[5];
    values[6] = summary->recall[0];
    values[7] = summary->recall[1];
  }
  return values;
}

std::vector<double> means(const std::vector<std::vector<double>>& by_class) {
  std::vector<double> values;
  for (size_t metric = 0; metric < metric_count; ++metric) {
    double sum = 0;
    double count = 0;
    for (const auto& each : by_class) {
      if (!std::isnan(each[metric])) sum += each[metric], ++count;
    }
    values.push_back(count > 0 ? sum / count : NAN);
  }
  return values;
}

std::vector<std::vector<const Instance*>> by_category(const std::vector<Instance>& instances, size_t categories) {
  std::vector<std::vector<const Instance*>> groups(categories);
  for (const Instance& each : instances) groups[static_cast<size_t>(each.category)].push_back(&each);
  return groups;
}

}  // namespace

const std::vector<std::string>& coco_metric_names() {
  static const std::vector<std::string> names = {"AP",  "AP50", "AP75",  "APs", "APm", "APl",
                                                 "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"};
  return names;
}

CocoScores coco_scores(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t images,
                       size_t categories, bool masks) {
  auto labels = by_category(truth, categories);
  auto found = by_category(detections, categories);
  const auto curves = std::make_shared<std::vector<std::array<CocoCurve, 4>>>(categories);
  const std::vector<uint32_t> once(images, 1);
  CocoScores scores{.by_class = std::vector<std::vector<double>>(categories)};
  std::vector<std::optional<Precisions>> precisions(categories);
  parallel_for(categories, [&](size_t category) {
    (*curves)[category] = curves_of(labels[category], found[category], masks);
    scores.by_class[category] = class_values((*curves)[category], once, &precisions[category]);
  });
  scores.values = means(scores.by_class);
  scores.scorer = {coco_metric_names(), [curves](Weights weights) {
                     std::vector<std::vector<double>> by_class;
                     for (const auto& each : *curves) by_class.push_back(class_values(each, weights));
                     return means(by_class);
                   }};
  std::erase(precisions, std::nullopt);
  for (const auto& each : precisions) {
    std::vector<double>& mean = scores.scorer.curves.try_emplace("AP50", each->size()).first->second;
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += (*each)[i] / static_cast<double>(precisions.size());
  }
  return scores;
}

}  // namespace twinrun
