// Puts the original's nodes and weights into the test model, where that computes something else.
#pragma once

#include "diagnosis/locate/finding.h"
#include "repair/fault.h"

namespace twinrun::repair {

// Computes the replacement's tensor as the original computes its counterpart, from the nearest tensors that agree.
// Returns the original's nodes that this took, or nothing if the tensor lies inside an If or a Loop.
std::optional<graph::NodeSet> restore(graph::Draft& draft, const graph::Model& original,
                                      const Replacement& replacement);

Candidate restoring(const graph::Model& original, const std::vector<Replacement>& replacements);
// For a fault inside an If or a Loop. Each that differs gets the bodies of the original's with the same result name.
Candidate restoring_bodies(const graph::Model& original);

// As in "Conv 'conv1' and Relu 'relu1'".
std::string nodes_text(const graph::Model& model, const graph::NodeSet& nodes);

}  // namespace twinrun::repair
