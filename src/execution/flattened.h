// A model as it runs on one sample: each If replaced by the branch that it takes, and each Loop by its turns.
#pragma once

#include "execution/model_on_backend.h"

namespace twinrun {

struct Flattened {
  ModelOnBackend side;         // As it was given, if nothing was inlined.
  std::vector<int64_t> paths;  // The branch or the number of turns of each node that was inlined, outermost first.
};

// A Loop that does not run, or whose turns would make the model too large, stays one node. So do all, if the back end
// cannot run the result.
Flattened flattened(const ModelOnBackend& side, const Tensors& inputs);

}  // namespace twinrun
