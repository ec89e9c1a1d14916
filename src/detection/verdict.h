// Turns matched boxes into a result: counts, errors, reasons, causes and a verdict.
#pragma once

#include "detection/matching.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

BoxComparison judge_boxes(const Matching& matching);

}  // namespace twinrun
