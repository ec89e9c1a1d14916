// Compares what two folders' configurations make a runtime do before the network, and after it.
#pragma once

#include "checks/shipped/finding.h"

namespace twinrun {

ShippedFinding compare_stop_tokens(ShippedPair& pair);
ShippedFinding compare_pooling(ShippedPair& pair);
ShippedFinding compare_processors(ShippedPair& pair);
ShippedFinding compare_labels(ShippedPair& pair);

}  // namespace twinrun
