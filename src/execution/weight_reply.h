// Reads a worker's replies to the request "weights". docs/protocol.md gives their tensors.
#pragma once

#include "core/weights.h"

namespace twinrun {

std::vector<WeightedLayer> layers_from(const Tensors& reply);
// Nothing if the worker cannot read the layer.
std::optional<LayerWeights> weights_from(const Tensors& reply);

}  // namespace twinrun
