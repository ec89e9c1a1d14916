// The causes that show in the outputs alone, and need no new run.
#pragma once

#include "diagnosis/causes/fit.h"

namespace twinrun {

// At most one cause for each failed output. Outputs that were swapped with each other share one.
std::vector<ProvedCause> output_causes(const std::vector<FailedSample>& failures, const MatchRule& rule);
// Another shape is the weakest explanation, so callers try it after all others.
std::vector<ProvedCause> shape_causes(const std::vector<FailedSample>& failures, const MatchRule& rule);

// Gives the noise of a sample at a precision.
using NoiseAt = std::function<Noise(const FailedSample&, Precision)>;
// reduced_precision, proved thus: all the test side's values can be stored in fp16 or bf16, and their error is within
// the noise of that type.
std::optional<ProvedCause> narrow_grid_cause(const std::vector<FailedSample>& failures, const MatchRule& rule,
                                             const NoiseAt& noise_at);

}  // namespace twinrun
