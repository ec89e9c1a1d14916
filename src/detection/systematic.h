// What is wrong with the boxes as a whole.
#pragma once

#include "detection/matching.h"
#include "twinrun/result.h"

namespace twinrun {

// Corrections that are proved: applied to the test side, each brings most boxes into agreement.
std::vector<Cause> systematic_causes(const Matching& matching);

// Some pairs agree to the last digit and others have moved in every field.
std::optional<Cause> inputs_differ_cause(const Matching& matching);

}  // namespace twinrun
