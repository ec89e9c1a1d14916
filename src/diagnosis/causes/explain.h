// Looks for the causes of a mismatch, and adds those that it can prove to the comparison, best first.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/causes/outputs.h"

namespace twinrun {

void explain(ComparisonRun& run, const Samples& samples, const CompareOptions& options);

// For one step of a sequence. Its inputs are tokens and a cache that twinrun made, so no cause is sought in those.
void explain_step(ComparisonRun& run, const Samples& samples, const CompareOptions& options);

// For diff, which cannot run anything again. `accumulator` is that of the most precise check that failed.
void explain_saved(Comparison& comparison, const CheckAccumulator& accumulator, const NoiseAt& noise_at);

}  // namespace twinrun
