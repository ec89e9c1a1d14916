// Holds the settings that a runtime builds the network from, such as the base of RoPE, to the original's.
#pragma once

#include "checks/shipped/finding.h"
#include "passes/pass.h"

namespace twinrun {

// A setting that differs is tried on the reference, in the first of `passes`.
ShippedFinding compare_network_settings(ShippedPair& pair, const std::function<std::vector<SinglePass>()>& passes);

}  // namespace twinrun
