// Runs a reference that does not fit in memory: its weights stay in their files, and each run reads them anew.
#pragma once

#include "execution/model_on_backend.h"

namespace twinrun {

// The side, set to be streamed if it can be and its weights need more than `room`, or if its spec asks for that.
ModelOnBackend streamed_beyond(ModelOnBackend side, uint64_t room, const Progress& progress);

// A cut of a streamed model may be small enough not to be.
bool is_streamed(const ModelOnBackend& side);

// Tells the user how far a pass through the weights has come. Empty if nobody listens.
std::function<void(size_t done, size_t total)> streaming_progress(const ModelOnBackend& side);

using LoadGraph = std::function<std::unique_ptr<Session>(const graph::Model&)>;

// A session of an ONNX model that has one block of it loaded at a time. Session::run_all loads each block once.
std::unique_ptr<Session> open_in_blocks(const ModelOnBackend& side, LoadGraph load);

}  // namespace twinrun
