// The causes that are proved by running something again. Each takes a check that has a failed sample.
#pragma once

#include "diagnosis/causes/fit.h"
#include "passes/check_run.h"

namespace twinrun {

// Gives nondeterministic or stale_state.
std::optional<ProvedCause> stability_cause(CheckRun& check_run, const Samples& samples);
// A PyTorch reference that carries a tensor from one call to the next.
std::optional<ProvedCause> hidden_state_cause(CheckRun& check_run);
std::optional<ProvedCause> optimizer_cause(CheckRun& check_run);
std::optional<ProvedCause> train_mode_cause(CheckRun& check_run, const Settings& settings);
// A live callable that is right only on contiguous inputs.
std::optional<ProvedCause> strides_cause(CheckRun& check_run, const Settings& settings);
std::optional<ProvedCause> overflow_cause(CheckRun& check_run);
// Indices from TopK, ArgMax or ArgMin that differ where the values that they pick are equal.
std::optional<ProvedCause> tied_indices_cause(CheckRun& check_run, const std::string& output, const Settings& settings);
// Channel order, scale, layout, and inputs that are swapped.
std::optional<ProvedCause> input_cause(CheckRun& check_run, const PictureOptions& pictures);

std::optional<ProvedCause> padding_cause(CheckRun& check_run);
// A fault that depends on the size without being a frozen one gets a note.
std::optional<ProvedCause> frozen_shape_cause(CheckRun& check_run, std::vector<std::string>& notes,
                                              const Settings& settings);
std::optional<ProvedCause> tree_threshold_cause(CheckRun& check_run);
// A sentence for each failed output of string labels, with the first label that differs.
std::vector<std::string> differing_labels(const CheckRun& check_run);

// Puts this runner in the place of the test side. If that cures every failed sample, gives the worst ratio that is
// left.
std::optional<double> cure_by_runner(Runner& runner, CheckRun& check_run);
// Picks, from another run of the reference, the same outputs as the failed sample holds.
Tensors same_outputs(const Tensors& outputs, const FailedSample& failure);

}  // namespace twinrun
