// Turns a point cloud into the inputs of a PointPillars model, within that model's limits on pillars and points.
#pragma once

#include "evaluation/preprocess/batcher.h"

namespace twinrun {

// Returns one tensor for each declared input, whose role is recognised by its shape. If none are declared, the inputs
// are the features, the number of points in each pillar, and the coordinates.
Tensors pillar_inputs(const Prepared& sample, const Recipe& recipe, const std::optional<std::vector<Port>>& declared,
                      SampleWarnings& warnings);

}  // namespace twinrun
