// The causes that are proved by running something again. Each takes a trial that has evidence.
#pragma once

#include "jobs/causes/fit.h"
#include "jobs/engine/trial.h"

namespace twinrun {

// nondeterministic, or stale_state.
std::optional<Cause> stability_cause(Trial& trial, const Samples& samples);
std::optional<Cause> optimizer_cause(Trial& trial);
std::optional<Cause> train_mode_cause(Trial& trial, const Settings& settings);
// A live callable that is right only on contiguous inputs.
std::optional<Cause> strides_cause(Trial& trial, const Settings& settings);
std::optional<Cause> overflow_cause(Trial& trial);
// Indices from TopK, ArgMax or ArgMin that differ where the values that they pick are equal.
std::optional<Cause> tied_indices_cause(Trial& trial, const std::string& output, const Settings& settings);
// Channel order, scale, layout, and inputs that are swapped.
std::optional<Cause> input_cause(Trial& trial, const PictureOptions& pictures);

// The outputs that the evidence holds, from another run of the reference.
Tensors same_outputs(const Tensors& outputs, const Evidence& evidence);

}  // namespace twinrun
