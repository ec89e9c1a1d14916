#include "metrics/voc_ap.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "metrics/overlap.h"

namespace twinrun {

VocCurves::VocCurves(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t categories,
                     double least_iou, bool counts_edges)
    : curves_(categories) {
  const auto solid = [edge = counts_edges ? 1 : 0](const Instance& each) {
    return Solid{.x = each.box[0] + each.box[2] / 2,
                 .y = each.box[1] + each.box[3] / 2,
                 .dx = each.box[2] + edge,
                 .dy = each.box[3] + edge};
  };
  std::multimap<std::pair<int64_t, int64_t>, size_t> labels;
  for (size_t i = 0; i < truth.size(); ++i) {
    labels.emplace(std::pair(truth[i].image, truth[i].category), i);
    if (!truth[i].crowd)
      curves_[static_cast<size_t>(truth[i].category)].truth_images.push_back(static_cast<uint32_t>(truth[i].image));
  }
  std::vector<const Instance*> order;
  for (const Instance& each : detections) order.push_back(&each);
  std::ranges::stable_sort(order, std::greater(), &Instance::score);
  std::vector<bool> taken(truth.size());
  for (const Instance* detection : order) {
    // As in the devkit, a detection is tried only against the label that it overlaps most, even if that label is taken.
    std::optional<size_t> best;
    double best_share = 0;
    for (auto [label, end] = labels.equal_range({detection->image, detection->category}); label != end; ++label) {
      const double share = iou(solid(*detection), solid(truth[label->second]));
      if (share >= least_iou && share > best_share) best = label->second, best_share = share;
    }
    if (best && truth[*best].crowd) continue;
    curves_[static_cast<size_t>(detection->category)].outcomes.emplace_back(static_cast<uint32_t>(detection->image),
                                                                            best && !taken[*best]);
    if (best) taken[*best] = true;
  }
}

std::vector<double> VocCurves::precisions(Weights weights, bool eleven_points) const {
  std::vector<double> values;
  std::vector<std::array<double, 2>> points;  // Recall and precision.
  for (const Curve& curve : curves_) {
    double labels = 0;
    for (const uint32_t image : curve.truth_images) labels += weights[image];
    double found = 0;
    uint64_t seen = 0;
    points.assign(1, {0, 0});
    for (const auto& [image, right] : curve.outcomes) {
      seen += weights[image];
      if (!right || weights[image] == 0) continue;
      found += weights[image];
      points.push_back({found / labels, found / static_cast<double>(seen)});
    }
    double area = 0;
    for (size_t i = points.size(); i-- > 1;) {
      area += (points[i][0] - points[i - 1][0]) * points[i][1];
      points[i - 1][1] = std::max(points[i - 1][1], points[i][1]);
    }
    double sampled = 0;
    for (int level = 0; level <= 10; ++level) {
      const auto reached =
          std::ranges::lower_bound(points, level * 0.1, {}, [](const auto& point) { return point[0]; });
      sampled += reached == points.end() ? 0 : (*reached)[1] / 11;
    }
    values.push_back(labels == 0 ? NAN : eleven_points ? sampled : area);
  }
  return values;
}

}  // namespace twinrun
