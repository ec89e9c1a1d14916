// The causes that decide which of the same boxes a side keeps: its score threshold, and its NMS.
#pragma once

#include "detection/matching.h"
#include "verdict/causes.h"

namespace twinrun {

// A cause is proved if a rule that fits all the boxes of one side removes those that only the other has. The boxes that
// both have must agree within rounding.
std::vector<ProvedCause> selection_causes(const Matching& matching, const std::vector<MatchedFrame>& frames);

}  // namespace twinrun
