// Perturb(x, rounding, site): the operator that src/graph/perturb.cpp puts into a model.
#pragma once

#include "onnxruntime/api.h"

namespace twinrun::ort {

void add_perturb_operator(const Api& api, OrtSessionOptions* options);

}  // namespace twinrun::ort
