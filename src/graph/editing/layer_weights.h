// Finds the weights of a model's layers, reads them, and puts others in their place.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/weights.h"
#include "graph/cut.h"

namespace twinrun::graph {

// The nodes of the main graph that apply weights or look them up.
NodeSet weighted_nodes(const Model& model);

// The rest are for such nodes.
WeightedLayer weighted_layer(const Model& model, size_t node);

// Nothing if they are in a form that is not read.
std::optional<LayerWeights> weights_of(const Model& model, size_t node);

// Each node gets the values and the bias that are given for it, unless those are empty. Throws if one computes on
// integers.
Model with_weights(const Model& model, const std::map<size_t, LayerWeights>& others);

}  // namespace twinrun::graph
