// Detections between a model's outputs and its prediction.
#pragma once

#include "evaluation/config/recipe.h"
#include "metrics/overlap.h"

namespace twinrun {

struct Detection {
  Solid box;
  float score = 0;
  int64_t label = 0;
};

// NMS, clipping to a picture of that height and width, and limits, in the order given. The highest score comes first.
void apply_steps(std::vector<Detection>& detections, const std::vector<BoxStep>& steps,
                 std::array<int64_t, 2> size = {});

}  // namespace twinrun
