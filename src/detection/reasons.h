// Why each box is on one side only.
#pragma once

#include "detection/matching.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

// For each frame: the missing boxes, then the extra ones. `errors` are those of the matched boxes.
std::vector<std::vector<UnmatchedBox>> explain_unmatched(const Matching& matching,
                                                         const std::vector<FieldError>& errors);

}  // namespace twinrun
