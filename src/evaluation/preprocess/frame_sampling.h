// Which frames of a video a model sees, as mmaction2 picks them at test time.
#pragma once

#include "evaluation/config/recipe.h"

namespace twinrun {

// Returns the frame numbers of all clips, one clip after the other, counted from zero.
std::vector<int64_t> sample_frames(const FrameSampling& sampling, int64_t total_frames);

}  // namespace twinrun
