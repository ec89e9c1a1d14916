// Looks inside a test side whose model is ONNX. The file and the runtime are judged apart: the file on a trusted
// runtime against the original, and the runtime's kernels against that trusted one.
#pragma once

#include "layers/inspection.h"

namespace twinrun {

// `may_saturate` says that the test side runs a quantized model on a CPU whose int8 kernels saturate.
LayerReport inspect_graph(const LayerTask& task, bool may_saturate);

}  // namespace twinrun
