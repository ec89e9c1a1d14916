// Compares the attributes and weights of a node with those of the corresponding node in another model.
#pragma once

#include "execution/model_on_backend.h"
#include "graph/cut.h"

namespace twinrun {

// Some nodes of a model, which its back end can run.
struct GraphLayer {
  ModelOnBackend side;
  graph::NodeSet nodes;

  const graph::Node& node(size_t index) const { return side.onnx().nodes()[index]; }
};

// The last node of the layer that does the same work as `node`. A Gemm and a MatMul do.
std::optional<size_t> partner_in(const GraphLayer& within, const graph::Node& node);

// Says how a node of the test model's layer differs from its partner in the reference's. Each difference is a clause.
// There are none if it has no partner.
std::vector<std::string> node_differences(const GraphLayer& reference, const GraphLayer& test, size_t node);

}  // namespace twinrun
