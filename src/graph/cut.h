// Builds new models from parts of a model. Such a part is called a cut, and keeps the model's node names, opsets and IR
// version.
#pragma once

#include <set>

#include "graph/model.h"

namespace twinrun::graph {

// Indices into Model::nodes(), ascending.
using NodeSet = std::vector<size_t>;

// The nodes that depend on an input and lead to an output.
NodeSet live_nodes(const Model& model);
// The outputs of live nodes that are used and that a Tensor can hold, which leaves out sequences and strings.
std::vector<std::string> inner_tensors(const Model& model);

// A set of nodes, with the tensors that enter and leave it.
struct Boundary {
  NodeSet nodes;  // The requested nodes, and those that produce their constants and sequences.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;  // The tensors that other nodes read, or that are outputs of the model.
};

Boundary boundary(const Model& model, const NodeSet& nodes);
// The nodes and inputs that are needed to compute `outputs` when the `given` tensors are fed in.
Boundary boundary_between(const Model& model, const std::vector<std::string>& given,
                          const std::vector<std::string>& outputs);

// `frozen` tensors become initializers.
Model cut(const Model& model, const NodeSet& nodes, const std::vector<Port>& inputs, const std::vector<Port>& outputs,
          const Tensors& frozen = {});

// The whole model, with these tensors as outputs after its own.
Model with_extra_outputs(const Model& model, const std::vector<std::string>& tensors);

// The model with its local functions inlined, or nullopt if it has none.
std::optional<Model> inlined(const Model& model);

// The same model, declared for inputs of these shapes.
Model resized(const Model& model, const Tensors& inputs);

// A model in which the nodes run independently of one another. Wherever one reads a tensor in `fed`, it reads a new
// input named fed_name(tensor) instead, so that errors do not propagate from node to node. Its outputs are the
// tensors in `fed` and in `exposed`, as the nodes compute them.
Model isolated(const Model& model, const NodeSet& nodes, const Tensors& fed,
               const std::vector<std::string>& exposed = {});
std::string fed_name(const std::string& tensor);

// The tensor, and all that depend on it.
std::set<std::string> computed_from(const Model& model, const std::string& tensor);

}  // namespace twinrun::graph
