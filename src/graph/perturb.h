#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// The same model with a Perturb node wherever a value is rounded. It takes one more input, `noise_input`.
Model perturbed(const Model& model);

}  // namespace twinrun::graph
