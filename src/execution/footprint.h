// How a model's weights are held once it is loaded, and how much memory that takes.
#pragma once

#include "execution/model_on_backend.h"

namespace twinrun {

// The size of its weights in their files.
uint64_t stored_bytes(const ModelOnBackend& side);

// What it needs to be loaded whole. While a runtime loads, it holds the file's weights beside its own, and so does a
// perturbed run.
uint64_t whole_bytes(const ModelOnBackend& side);

// Whether copies of its weights take more memory than a runtime itself does.
bool is_large(const ModelOnBackend& side);

// Whether it is loaded with its weights in the one file that all variants of the model share.
bool shares_weights(const ModelOnBackend& side);

// An estimate of the peak, from the size of the weights. Zero if twinrun cannot unload the model, or if that would free
// next to no memory on this machine.
uint64_t loaded_bytes(const ModelOnBackend& side);

// For how many tokens the traces of a language model fit in the budget, beside the test side.
size_t tokens_whose_traces_fit(const ModelOnBackend& reference, const ModelOnBackend& test);

// Whether the memory that an idle worker holds is worth more than the time that a new one takes to start.
bool should_end_worker(const ModelOnBackend& side);

}  // namespace twinrun
