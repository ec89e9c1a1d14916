// The causes that show in the outputs alone, and need no new run.
#pragma once

#include "jobs/causes/fit.h"

namespace twinrun {

// At most one for each failed output; outputs with the same explanation share an entry. Shapes are left to the last.
std::vector<Cause> output_causes(const std::vector<Evidence>& evidence, const Rule& rule);
std::vector<Cause> shape_causes(const std::vector<Evidence>& evidence, const Rule& rule);

// The test side's values lie on the grid of fp16 or bf16, and are within that type's noise.
using NoiseAt = std::function<Noise(const Evidence&, Precision)>;
std::optional<Cause> narrow_grid_cause(const std::vector<Evidence>& evidence, const Rule& rule,
                                       const NoiseAt& noise_at);

}  // namespace twinrun
