// Postprocessing of detections: non-maximum suppression, clipping and limits.
#pragma once

#include "evaluation/config/recipe.h"
#include "metrics/overlap.h"

namespace twinrun {

struct Detection {
  Solid box;
  float score = 0;
  int64_t label = 0;
};

// Drops detections that are not finite, sorts the rest by falling score, and applies the transforms in order. `size` is
// the height and width that boxes are clipped to.
void apply_transforms(std::vector<Detection>& detections, const std::vector<BoxTransform>& transforms,
                      std::array<int64_t, 2> size = {});

}  // namespace twinrun
