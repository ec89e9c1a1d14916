// Draws both sides' boxes for the HTML report.
#pragma once

#include "detection/matching.h"
#include "twinrun/boxes.h"

namespace twinrun {

// Draws the frames that differ most. The background is the frame's picture, or its point cloud from above, if the user
// gave those.
Gallery draw_worst_frames(const Matching& matching, const BoxComparison& result, const BoxesOptions& options);

}  // namespace twinrun
