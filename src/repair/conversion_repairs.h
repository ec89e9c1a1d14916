// Repairs of a model below fp32, from what the check `nodes` found. The candidates refer to their arguments.
#pragma once

#include "layers/report.h"
#include "repair/fault.h"

namespace twinrun::repair {

// For a layer that is wrong or clips. The last candidate gives up on converting that layer.
Candidates conversion_repairs(const LayerReport& check, const LayerFault& fault, const Samples& samples);
Candidate overflow_repair(const LayerReport& check, const LayerFault& fault, const Samples& samples);
Candidate recalibration(const LayerReport& check, const Samples& samples);
// They put the costliest layer back in float, then the two costliest, and so on.
Candidates lossy_repairs(const LayerReport& check, const Samples& samples);

}  // namespace twinrun::repair
