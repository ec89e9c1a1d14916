// Describes a comparison of boxes, for both the boxes job and compare.
#pragma once

#include "core/json.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

Json json_of(const BoxComparison& boxes);
// As in "38 matched, 28 missing, 1 extra in 13 frames, by 3d IoU of at least 0.5".
std::string counts_text(const BoxComparison& boxes);
std::vector<Table> box_tables(const BoxComparison& boxes, bool for_page);
Figure worst_frames_figure(const BoxComparison& result);

}  // namespace twinrun
