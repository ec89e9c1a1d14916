// Holds a runtime against a trusted one, layer by layer, on one ONNX model.
#pragma once

#include "layers/inspection.h"

namespace twinrun {

// Each layer is cut out and run on the trusted runtime's values, which `trace` has. `task.reference` is the model on
// that runtime. A fault's effect is weighed against the error of the outputs, or against `least_error` if that is
// larger.
LayerReport judge_kernels(const LayerTask& task, const Trace& trace, double least_error);

}  // namespace twinrun
