// Made-up inputs that a graph can take.
#pragma once

#include "data/samples.h"
#include "graph/model.h"

namespace twinrun {

// A size for every dynamic axis: 1 for the batch, and a usual size for the others.
std::vector<Port> with_default_sizes(std::vector<Port> ports);

// Every port has a type and a full shape. The graph, if there is one, tells what values it can take.
Tensors seeded_sample(const std::vector<Port>& ports, const std::optional<graph::Model>& model, uint64_t seed,
                      size_t index);

Tensor filled(const Port& port, double value);

}  // namespace twinrun
