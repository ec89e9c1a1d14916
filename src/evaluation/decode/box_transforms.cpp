#include "evaluation/decode/box_transforms.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace twinrun {
namespace {

// Non-maximum suppression, which compares 3D boxes in bird's-eye view. It stops once `most` are kept.
void suppress(std::vector<Detection>& detections, const BoxTransform& transform, size_t most) {
  std::map<int64_t, std::vector<std::pair<Solid, Footprint>>> kept_by_class;
  std::vector<Detection> kept;
  for (const Detection& each : detections) {
    const double edge = transform.counts_edges ? 1 : 0;
    const Solid flat{
        .x = each.box.x, .y = each.box.y, .dx = each.box.dx + edge, .dy = each.box.dy + edge, .yaw = each.box.yaw};
    const Footprint print = footprint(flat);
    auto& earlier = kept_by_class[transform.across_classes ? 0 : each.label];
    const auto suppresses_it = [&](const auto& kept_box) {
      const Footprint& other = kept_box.second;
      return other.x1 < print.x2 && print.x1 < other.x2 && other.y1 < print.y2 && print.y1 < other.y2 &&
             iou(kept_box.first, flat) > transform.value;
    };
    if (std::ranges::any_of(earlier, suppresses_it)) continue;
    earlier.emplace_back(flat, print);
    kept.push_back(each);
    if (kept.size() == most) break;
  }
  detections = std::move(kept);
}

void clip(double& centre, double& length, int64_t size) {
  const double low = std::clamp(centre - length / 2, 0.0, static_cast<double>(size));
  const double high = std::clamp(centre + length / 2, 0.0, static_cast<double>(size));
  centre = (low + high) / 2;
  length = high - low;
}

}  // namespace

void apply_transforms(std::vector<Detection>& detections, const std::vector<BoxTransform>& transforms,
                      std::array<int64_t, 2> size) {
  std::erase_if(detections, [](const Detection& each) {
    const Solid& box = each.box;
    return !std::isfinite(static_cast<float>(box.x + box.y + box.z + box.dx + box.dy + box.dz + box.yaw) + each.score);
  });
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  for (auto transform = transforms.begin(); transform != transforms.end(); ++transform) {
    if (transform->kind == BoxTransform::Kind::nms) {
      const bool is_capped = transform + 1 != transforms.end() && transform[1].kind == BoxTransform::Kind::top_k;
      suppress(detections, *transform, is_capped ? static_cast<size_t>(transform[1].value) : SIZE_MAX);
    } else if (transform->kind == BoxTransform::Kind::min_score) {
      std::erase_if(detections, [&](const Detection& each) { return each.score < transform->value; });
    } else if (transform->kind == BoxTransform::Kind::top_k) {
      detections.resize(std::min(detections.size(), static_cast<size_t>(transform->value)));
    } else {
      for (Detection& each : detections) clip(each.box.x, each.box.dx, size[1]), clip(each.box.y, each.box.dy, size[0]);
    }
  }
}

}  // namespace twinrun
