// The spread of the error in each field of the matched boxes.
#pragma once

#include "detection/matching.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

std::vector<FieldError> field_errors(const Leeway& leeway, std::span<const MatchedFrame> frames);

}  // namespace twinrun
