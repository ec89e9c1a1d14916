// Turns the faults that the check `nodes` found into culprits. They need no search: each was run alone already.
#pragma once

#include "comparison/nodes_check.h"
#include "diagnosis/locate/finding.h"

namespace twinrun {

// In the check's order, which puts the faults that cost the outputs most first.
Findings findings_of(const NodesCheck& nodes, const Settings& settings);

}  // namespace twinrun
