#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// The same model with a Perturb node wherever a value is rounded. It takes one more input, `noise_input`.
// Random operators give zeros in it, and dropout is off.
// `weights`: those of convolutions and matrix products are rounded too, as they are below fp32.
Model perturbed(const Model& model, bool weights);

}  // namespace twinrun::graph
