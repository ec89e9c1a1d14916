// Tests whether the frames that lose boxes are those whose point clouds exceed a cap of a PointPillars export.
#pragma once

#include "twinrun/boxes.h"

namespace twinrun {

// Counts each frame's pillars, and adds a cause or a note for each cap.
void check_pillar_caps(BoxComparison& result, const BoxesOptions& options);

}  // namespace twinrun
