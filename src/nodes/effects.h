// Measures what a wrong tensor inside a model does to its outputs.
#pragma once

#include "nodes/trace.h"

namespace twinrun {

// The relative error of each output against the trace's. It is infinite for another shape, or for NaN on one side only.
std::vector<double> output_errors(const Trace& reference, const Tensors& outputs);

// The outputs when one tensor of the trace's model gets another value, and all else stays right. Nothing if the rest of
// the model cannot even take that value.
std::optional<Tensors> outputs_with(const Trace& trace, const std::string& tensor, const Tensor& value,
                                    const std::vector<std::string>& outputs);

// The errors of those outputs.
std::vector<double> effects_of(const Trace& trace, const std::string& tensor, const Tensor& value,
                               const std::vector<std::string>& outputs);

// The outputs when several small changes act together, each of which gives one of `changed` alone. The same fault in
// every layer adds up in full, while unrelated errors partly cancel.
Tensors superposed(const Trace& trace, const std::vector<Tensors>& changed);

}  // namespace twinrun
