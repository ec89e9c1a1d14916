// Pascal VOC's average precision.
#pragma once

#include "core/instance.h"
#include "metrics/bootstrap.h"

namespace twinrun {

// The matches of detections to labels for each category, from which average precision is computed for any weights.
class VocCurves {
 public:
  // Each instance's `image` and `category` are indices from zero. With `counts_edges`, each side of a box is one pixel
  // longer, as in VOC's devkit.
  VocCurves(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t categories,
            double least_iou, bool counts_edges);

  // The average precision of each category: the area under the curve, as since VOC 2010, or the mean at 11 recalls, as
  // in VOC 2007. It is NaN for a category without labels.
  std::vector<double> precisions(Weights weights, bool eleven_points) const;

 private:
  struct Curve {
    // Each detection's picture and whether it is a true positive, with the highest score first.
    std::vector<std::pair<uint32_t, bool>> outcomes;
    std::vector<uint32_t> truth_images;
  };
  std::vector<Curve> curves_;
};

}  // namespace twinrun
