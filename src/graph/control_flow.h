// Replaces If and Loop nodes by the nodes that they run on one sample, so that a search can look inside them.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// For each If and Loop, by its index in Model::nodes(): 1 for the then branch and 0 for the other, or a number of
// turns.
using Paths = std::map<size_t, int64_t>;

bool has_body(const Node& node);

// A model with the same inputs, whose outputs show the paths. Nothing if there is no If or Loop that depends on them.
std::optional<Model> path_finder(const Model& model);
Paths paths_from(const Model& model, const Tensors& path_finder_outputs);

// The inlined nodes keep their names, and have their `place` set. An If or Loop inside a body stays a single node.
Model with_bodies_inlined(const Model& model, const Paths& paths);

// How many nodes the inlining of this one adds.
size_t inlined_size(const Model& model, size_t node, int64_t path);

}  // namespace twinrun::graph
