#pragma once

#include "detection/matching.h"
#include "twinrun/boxes.h"

namespace twinrun {

// Both sides' boxes in the worst frames: on their pictures, or from above on their clouds, where those are given.
Gallery draw_worst_frames(const Matching& matching, const BoxComparison& result, const BoxesOptions& options);

}  // namespace twinrun
