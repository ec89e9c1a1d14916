// What an ONNX file itself shows to be wrong with a layer that fails. Each gives a clause, or nothing.
#pragma once

#include "layers/report.h"

namespace twinrun {

std::string conversion_flaw(const graph::Model& model, const graph::NodeSet& nodes);
// What makes an integer kernel go wrong on a layer that is right as it is written.
std::string kernel_flaw(const graph::Model& model, const graph::NodeSet& nodes, const LayerPair& layer);
// The Relu or Clip with which the reference's layer begins, if the test model has none there. Quantizers fold one into
// the range before it, and some then make that range symmetric.
std::optional<size_t> lacking_activation(const graph::Model& reference, const graph::Model& test,
                                         const JudgedLayer& layer);

}  // namespace twinrun
