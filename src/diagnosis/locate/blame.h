// Chooses the nodes to blame within a group of the test model's nodes whose result is proved to be wrong.
#pragma once

#include "diagnosis/locate/alignment.h"

namespace twinrun {

// The nodes of the reference model that do the work of that group, and the tensor that they produce.
struct ReferenceStep {
  graph::Model model;
  graph::NodeSet nodes;
  std::string result;
};

// The blamed nodes of the test model, and how they differ from the reference's, as clauses.
struct Blame {
  graph::NodeSet nodes;
  std::vector<std::string> differences;
};

// Blames the nodes whose attributes, weights or inputs visibly differ. If there are none, it blames the whole group.
Blame blame(const ReferenceStep& step, const graph::Model& test, const graph::NodeSet& group,
            const Alignment& alignment);

}  // namespace twinrun
