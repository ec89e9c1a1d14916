// Says why a node that is proved wrong is so, where the node and its values show it.
#pragma once

#include <string>

#include "diagnosis/locate/replay.h"
#include "execution/model_on_backend.h"
#include "graph/cut.h"

namespace twinrun {

// What the export's nodes cannot express of this PyTorch call, as a sentence. Empty if nothing is known.
std::string export_reason(const ModelOnBackend& exported, const graph::NodeSet& nodes, const Tensors& values,
                          const std::string& call);

// Whether the node selects among values, and on the test side picks another that is equal to the reference's.
bool picks_another_of_equals(const graph::Model& model, size_t node, const Tensors& values, const Replay& replay);

}  // namespace twinrun
