// COCO's average precision and recall, equal to pycocotools' with its default parameters.
#pragma once

#include "core/instance.h"
#include "metrics/bootstrap.h"

namespace twinrun {

// AP, AP50, AP75, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl.
const std::vector<std::string>& coco_metric_names();

struct CocoScores {
  Scorer scorer;                              // Computes the means over the categories that have labels.
  std::vector<double> values;                 // Those means, with every picture counted once.
  std::vector<std::vector<double>> by_class;  // The metrics of each category.
};

// Each instance's `image` and `category` are indices from zero. With `masks`, every instance must have a mask of its
// picture's size.
CocoScores coco_scores(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t images,
                       size_t categories, bool masks);

}  // namespace twinrun
