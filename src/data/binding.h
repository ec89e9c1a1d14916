// Fitting a sample to the inputs that a model declares.
#pragma once

#include "data/samples.h"

namespace twinrun {

// Strict: a wrong name, type or shape is an error that says what the model wants and what came. Unnamed tensors go by
// position. The result is in the model's order, and leaves out tensors that the model does not take.
Tensors bind_sample(const Sample& sample, const std::vector<Port>& ports);

// For the other side of a comparison, whose file may use other names and types: by name or else by position, and
// cast from float to float, or between integer types where no value changes.
Tensors adapt(const Tensors& inputs, const std::vector<Port>& ports, const std::string& model);
// Whether `adapt` would leave them alone.
bool fit_as_they_are(const Tensors& inputs, const std::vector<Port>& ports);

// Throws if one has a type that a Tensor cannot hold. `role` is "input" or "output".
void require_tensors(const std::vector<Port>& ports, std::string_view role, const std::string& model);

}  // namespace twinrun
