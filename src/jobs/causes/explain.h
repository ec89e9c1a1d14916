// Puts the causes that can be proved, best first, into a comparison that mismatches.
#pragma once

#include "jobs/causes/outputs.h"
#include "jobs/engine/contest.h"

namespace twinrun {

void explain(Entry& entry, const Samples& samples, const CompareOptions& options);

// With no runtime at hand. `tally` is the failed check of the highest precision.
void explain_saved(Comparison& comparison, const Tally& tally, const NoiseAt& noise_at);

}  // namespace twinrun
