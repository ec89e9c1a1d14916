// A scale and an offset between the two sides' boxes, as a letterbox that is not undone leaves.
#pragma once

#include "detection/corrections.h"

namespace twinrun {

// One fit to all frames, then one to each, since pictures of different sizes get different letterboxes.
std::vector<Correction> rescalings(const Matching& matching, const std::vector<MatchedFrame>& frames);

}  // namespace twinrun
