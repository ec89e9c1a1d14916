// How a model's weights are held once it is loaded, and how much memory that takes.
#pragma once

#include "execution/model_on_backend.h"

namespace twinrun {

// Whether copies of its weights take more memory than a runtime itself does.
bool is_large(const ModelOnBackend& side);

// Whether it is loaded with its weights in the one file that all variants of the model share.
bool shares_weights(const ModelOnBackend& side);

// An estimate of the peak, from the size of the weights. Zero if twinrun cannot unload the model, or if that would free
// no memory on this machine.
uint64_t loaded_bytes(const ModelOnBackend& side);

// Whether the memory that an idle worker holds is worth more than the time that a new one takes to start.
bool should_end_worker(const ModelOnBackend& side);

}  // namespace twinrun
