// Attributes the times of a runtime's profile to the nodes of the model.
#pragma once

#include "execution/runner.h"
#include "twinrun/bench_result.h"

namespace twinrun {

// Profiles the model, and returns the time of each node, the slowest first. The side's back end must be able to
// profile.
std::vector<LayerCost> layer_costs(const ModelOnBackend& side, const Tensors& inputs, size_t runs);

}  // namespace twinrun
