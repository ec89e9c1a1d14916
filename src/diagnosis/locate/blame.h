// Chooses the nodes to blame within a group of the test model's nodes whose result is proved to be wrong.
#pragma once

#include "diagnosis/locate/differences.h"
#include "diagnosis/locate/wiring.h"

namespace twinrun {

// The blamed nodes of the test model, and how they differ from the reference's, as clauses.
struct Blame {
  graph::NodeSet nodes;
  std::vector<std::string> differences;
  bool is_unexplained = false;  // The nodes look just like the reference's.
};

// The reference's node that has the same operator as `node`. It produces `result`, or lies a little before that if the
// test model has folded the nodes after it.
const graph::Node* same_op_node(const graph::Model& reference, const std::string& result, const graph::Node& node);

// Blames the nodes whose attributes, weights or inputs visibly differ. If there are none, it blames the whole group.
// `reference` are the nodes that do the group's work, and `result` is the tensor that they produce.
Blame blame(const GraphLayer& reference, const std::string& result, const GraphLayer& group, const Wiring& wiring);

}  // namespace twinrun
