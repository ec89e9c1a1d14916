// Fits a scale and an offset between the two sides' boxes. They differ by those when a letterbox is not undone.
#pragma once

#include "detection/corrections.h"

namespace twinrun {

// The first correction has one fit for all frames. Boxes in pictures get a second with a fit for each frame, since
// pictures of different sizes get different letterboxes.
std::vector<Correction> rescalings(const Matching& matching, const std::vector<MatchedFrame>& frames);

}  // namespace twinrun
