// Reads each layer's time from the trace file that ONNX Runtime's profiler writes.
#pragma once

#include "onnxruntime/api.h"
#include "twinrun/backend.h"

namespace twinrun::ort {

void start_profile(const Api& api, OrtSessionOptions* options);
// Returns each layer's mean time. The session must have made one warm-up run, which is left out, and then `runs` runs.
std::vector<LayerTime> end_profile(const Api& api, OrtSession* session, size_t runs);

}  // namespace twinrun::ort
