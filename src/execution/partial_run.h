// Runs the rest of a model from values that were recorded inside it.
#pragma once

#include "execution/model_on_backend.h"

namespace twinrun {

// A port with the tensor's type and rank, and with every size left open. A wrong shape is then a result to report, and
// the runtime has no reason to refuse the cut.
Port open_port(const NamedTensor& named);

// Computes `outputs` on a cut of the side's model that starts from the `given` tensors. Any other input that the cut
// needs is taken from `values`.
Tensors run_from(const ModelOnBackend& side, const Tensors& given, const Tensors& values,
                 const std::vector<std::string>& outputs);

}  // namespace twinrun
