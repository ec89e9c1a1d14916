// Finds the causes that act on all boxes alike, such as swapped axes or a letterbox that is not undone.
#pragma once

#include "detection/matching.h"
#include "verdict/causes.h"

namespace twinrun {

// A cause is proved if undoing it on the test side makes most boxes agree. The boxes that are then still on one side
// only may show a threshold or NMS.
std::vector<ProvedCause> systematic_causes(const Matching& matching);

// Infers that the two sides had different inputs, if some pairs agree to the last digit while others have moved in most
// fields.
std::optional<ProvedCause> inputs_differ_cause(const Matching& matching);

}  // namespace twinrun
