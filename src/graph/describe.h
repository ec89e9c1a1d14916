// Describes nodes and small constants as text for people.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// An attribute may be a list of thousands of numbers. Its text is cut after this many bytes.
inline constexpr size_t longest_attribute_text = 60;

// As in "layer3.2.conv3: Conv(Tensor[1,256,14,14], kernel=1x1)". `values` give the real shapes, where they are known.
std::string describe(const Model& model, size_t node, const Tensors& values = {});

// The node's attributes, with the defaults of the model's opset filled in and those without effect left out.
std::map<std::string, std::string> effective_attributes(const Model& model, size_t node);

// The numbers of a tensor that has only a few, as in "0.5" or "[1,1,2,2]".
std::optional<std::string> small_tensor_text(const Tensor& tensor);

}  // namespace twinrun::graph
