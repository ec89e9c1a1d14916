// Generates random inputs from a seed, with values that are valid for the model.
#pragma once

#include "data/samples.h"
#include "graph/model.h"

namespace twinrun {

// Gives every dynamic axis a size: the one that the model was tuned for, or else 1 for the batch and a typical size
// for the others.
std::vector<Port> with_default_sizes(std::vector<Port> ports);

// Every port must have a full shape. The graph, if there is one, limits the values, such as indexes into a table.
Tensors seeded_sample(const std::vector<Port>& ports, const std::optional<graph::Model>& model, uint64_t seed,
                      size_t index);

// Masks are known by their names, such as attention_mask. They are seeded as all ones.
bool is_mask_name(const std::string& name);
// A mask of the shape [batch, length], in which zero marks padding.
bool is_padding_mask(const NamedTensor& input);

Tensor filled(const Port& port, double value);

}  // namespace twinrun
