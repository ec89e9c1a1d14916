// A convolution or a matrix product, together with the normalisations, scales and shifts that follow it, as one weight
// and one bias. Two models that fold these differently can then be compared.
#pragma once

#include "execution/model_on_backend.h"
#include "graph/cut.h"

namespace twinrun {

struct LinearMap {
  Tensor weight;  // Its first axis is that of the output channels.
  std::vector<double> bias;
  graph::NodeSet nodes;  // The layer, and those that were folded into it.
};

// The value of a constant, even where Transpose, Reshape and the like make it from the stored one.
std::optional<Tensor> constant_value(const ModelOnBackend& side, const std::string& tensor);

// The same, whatever nodes compute it.
std::optional<Tensor> computed_constant(const ModelOnBackend& side, const std::string& tensor);

// The map that starts at `layer`, and takes in as many of `followers` as can be folded. Nothing if the layer's weights
// are no constant floats.
std::optional<LinearMap> linear_map(const ModelOnBackend& side, size_t layer, const graph::NodeSet& followers);

}  // namespace twinrun
