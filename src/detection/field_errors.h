// Summarises the error in each field of the matched boxes, and tests it for bias.
#pragma once

#include "detection/matching.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

std::vector<FieldError> field_errors(const RoundingBounds& rounding, std::span<const MatchedFrame> frames);

}  // namespace twinrun
