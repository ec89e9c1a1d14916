// The custom operator Perturb(x, rounding, site), which src/graph/perturb.cpp inserts to add rounding noise.
#pragma once

#include "onnxruntime/api.h"

namespace twinrun::ort {

void add_perturb_operator(const Api& api, OrtSessionOptions* options);

}  // namespace twinrun::ort
