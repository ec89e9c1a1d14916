#pragma once

#include "execution/runner.h"
#include "twinrun/bench_result.h"

namespace twinrun {

// The runtime's own profile under the model's node names, the slowest first. The side's back end can profile.
std::vector<LayerCost> layer_costs(const ModelOnBackend& side, const Tensors& inputs, size_t runs);

}  // namespace twinrun
