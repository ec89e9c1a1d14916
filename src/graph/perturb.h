// Prepares a model for the runs that measure its rounding noise.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// Returns the model with a Perturb node wherever a value is rounded, and with one more input, `noise_input`. Random
// operators give zeros in it, and dropout is off. With `weights`, all that convolutions and matrix products read is
// perturbed too, since precisions below fp32 round it.
Model perturbed(const Model& model, bool weights);

}  // namespace twinrun::graph
