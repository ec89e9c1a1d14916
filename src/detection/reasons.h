// Works out why each unmatched box is on one side only, and whether rounding explains that.
#pragma once

#include "detection/matching.h"
#include "detection/unmatched.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

// `errors` are those of the matched boxes. They show how far rounding can have moved an unmatched one.
ExplainedFrames explain_unmatched(const Matching& matching, const std::vector<FieldError>& errors);

}  // namespace twinrun
