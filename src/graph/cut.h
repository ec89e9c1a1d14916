// New models from parts of a model. They keep its node names, opsets and IR version.
#pragma once

#include "graph/model.h"

namespace twinrun::graph {

// Indices into Model::nodes(), ascending.
using NodeSet = std::vector<size_t>;

// The nodes that depend on an input and lead to an output.
NodeSet live_nodes(const Model& model);
// The tensors that those nodes make, where a Tensor can hold them.
std::vector<std::string> inner_tensors(const Model& model);

struct Boundary {
  NodeSet nodes;  // Those asked for, and those that make their constants and sequences.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;  // Used by other nodes, or outputs of the model.
};

Boundary boundary(const Model& model, const NodeSet& nodes);
// What is needed to compute `outputs` when the `given` tensors are fed in.
Boundary boundary_between(const Model& model, const std::vector<std::string>& given,
                          const std::vector<std::string>& outputs);

// `frozen` tensors become initializers.
Model cut(const Model& model, const NodeSet& nodes, const std::vector<Port>& inputs, const std::vector<Port>& outputs,
          const Tensors& frozen = {});

// The whole model, with these tensors as outputs after its own.
Model exposing(const Model& model, const std::vector<std::string>& tensors);

// With its local functions written out; nothing if it has none.
std::optional<Model> inlined(const Model& model);

// The same model, declared for inputs of these shapes.
Model resized(const Model& model, const Tensors& inputs);

// Every one of the nodes reads inputs of the new model, named fed_name(tensor), in place of the `fed` tensors.
Model isolated(const Model& model, const NodeSet& nodes, const Tensors& fed);
std::string fed_name(const std::string& tensor);

}  // namespace twinrun::graph
