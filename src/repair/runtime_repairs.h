// Changes that leave a model's meaning as it is, and keep a runtime away from a faulty fusion or kernel.
#pragma once

#include "repair/fault.h"

namespace twinrun::repair {

// The nodes are named, and may be several places of one fault.
Candidates fusion_repairs(const std::vector<std::string>& nodes);
Candidates kernel_repairs(const std::vector<std::string>& nodes);

}  // namespace twinrun::repair
