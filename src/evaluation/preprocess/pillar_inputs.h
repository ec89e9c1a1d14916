// A cloud as the inputs of a PointPillars model. Each model may have caps of its own.
#pragma once

#include "evaluation/preprocess/batcher.h"

namespace twinrun {

// One tensor for each port, which is told by its shape. Without ports: features, points in each pillar, coordinates.
Tensors pillar_inputs(const Prepared& sample, const Recipe& recipe, const std::optional<std::vector<Port>>& declared,
                      SampleWarnings& warnings);

}  // namespace twinrun
