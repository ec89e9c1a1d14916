// Repairs of a model below fp32, from what the check `nodes` found. The candidates refer to their arguments.
#pragma once

#include "comparison/nodes_check.h"
#include "repair/fault.h"

namespace twinrun::repair {

// For a step that is wrong or clips. The last candidate gives up on converting that step.
Candidates conversion_repairs(const NodesCheck& check, const NodeFault& fault, const Samples& samples);
Candidate overflow_repair(const NodesCheck& check, const NodeFault& fault, const Samples& samples);
// They put the costliest step back in float, then the two costliest, and so on.
Candidates lossy_repairs(const NodesCheck& check, const Samples& samples);

}  // namespace twinrun::repair
