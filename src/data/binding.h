// Fits a sample to the inputs that a model declares.
#pragma once

#include "data/samples.h"

namespace twinrun {

bool shape_fits(const Shape& shape, const Port& port);

// Returns the sample's tensors in the model's order, without those that the model does not take. Unnamed tensors are
// paired by position. Nothing is converted: a wrong name, type or shape throws an error that says what was expected.
Tensors bind_sample(const Sample& sample, const std::vector<Port>& ports);

// Fits bound inputs to the other model of a comparison, which may use other names and types. Inputs are paired by name,
// or else by position. Floats are cast to any float type; other casts are made only if no value changes.
Tensors adapt(const Tensors& inputs, const std::vector<Port>& ports, const std::string& model);
// Whether `adapt` would return the inputs unchanged.
bool need_no_adapting(const Tensors& inputs, const std::vector<Port>& ports);

// Throws if a port has a type that a Tensor cannot hold. `role` is "input" or "output".
void require_tensors(const std::vector<Port>& ports, std::string_view role, const std::string& model);

}  // namespace twinrun
