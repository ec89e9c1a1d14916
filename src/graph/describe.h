// Describes nodes and small constants as text for people.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// As in "layer3.2.conv3: Conv(Tensor[1,256,14,14], kernel=1x1)". `values` give the real shapes, where they are known.
std::string describe(const Model& model, size_t node, const Tensors& values = {});

// The node's attributes, with the defaults of the model's opset filled in and those without effect left out.
std::map<std::string, std::string> effective_attributes(const Model& model, size_t node);

// The numbers of a constant that has only a few, as in "0.5" or "[1,1,2,2]".
std::optional<std::string> small_constant_text(const Model& model, const std::string& tensor);

}  // namespace twinrun::graph
