// Finds layers that are off alone because a later layer undoes what they do.
#pragma once

#include <set>

#include "layers/layer_pair.h"

namespace twinrun {

// The paired tensors on the ways from one failing layer to the next. A way ends with the first layer that has weights,
// because a scale passes through activations and pooling unchanged, and only weights can undo it.
std::set<std::string> tensors_between_failures(const std::vector<LayerPair>& layers, const Trace& test);
// A long layer has much noise, which alone may be why it passes. So unless later weights are there to undo what its
// first failing part does, the error must really have shrunk.
bool undoes_its_faults(const LayerPair& merged, const std::vector<LayerPair>& parts, const Trace& test);

}  // namespace twinrun
