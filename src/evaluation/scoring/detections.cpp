#include "evaluation/scoring/detections.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "metrics/coco_ap.h"
#include "metrics/kitti_ap.h"

namespace twinrun {

ScoredSet score_as_coco(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t images,
                        std::vector<ClassScores> classes, bool masks) {
  CocoScores scores = coco_scores(truth, detections, images, classes.size(), masks);
  for (const Instance& each : truth) classes[static_cast<size_t>(each.category)].labels += each.crowd ? 0 : 1;
  for (size_t i = 0; i < classes.size(); ++i) classes[i].metrics = metrics_of(coco_metric_names(), scores.by_class[i]);
  std::erase_if(classes, [](const ClassScores& each) { return each.labels == 0; });
  return {
      {.metrics = metrics_of(coco_metric_names(), scores.values), .classes = classes, .curves = scores.scorer.curves},
      std::move(scores.scorer)};
}

ScoredSet score_as_kitti(const std::vector<BoxList>& truth, const std::vector<BoxList>& detections, bool loose) {
  ScoredSet set{.scorer = kitti_scorer(truth, detections, loose)};
  set.scores.metrics = metrics_of(set.scorer.names, set.scorer.values(std::vector<uint32_t>(truth.size(), 1)));
  set.scores.curves = set.scorer.curves;
  for (const std::string_view name : kitti_classes) {
    ClassScores& entry = set.scores.classes.emplace_back(std::string(name), std::string(name));
    for (const BoxList& frame : truth) {
      for (const Box& box : frame.boxes) entry.labels += lowercase(box.label) == lowercase(entry.name) ? 1 : 0;
    }
    for (const auto& [metric, value] : set.scores.metrics) {
      if (metric.starts_with(name)) entry.metrics[metric.substr(name.size() + 1)] = value;
    }
  }
  return set;
}

std::string usual_kitti_metric(const Scorer& scorer) {
  for (const char* name : {"Car/3d/R40/moderate", "Car/bev/R40/moderate"}) {
    if (std::ranges::count(scorer.names, name) > 0) return name;
  }
  return "Car/bbox/R40/moderate";
}

void replace_undefined(ScoreResult& result, double value) {
  const auto replace = [&](Metrics& metrics) {
    for (auto& [name, each] : metrics) each = std::isnan(each) ? value : each;
  };
  for (Scores& scores : result.results) {
    replace(scores.metrics);
    for (ClassScores& each : scores.classes) replace(each.metrics);
  }
}

}  // namespace twinrun
