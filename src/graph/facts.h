// Questions about a whole model.
#pragma once

#include <set>

#include "graph/model.h"

namespace twinrun::graph {

// The coarsest float type among the tensors that depend on the inputs.
Precision float_precision(const Model& model);
// Whether the model quantizes activations, and not only weights.
bool is_quantized(const Model& model);
// int8 or int4 if weights are stored quantized, else the coarsest float type that they have.
Precision weight_precision(const Model& model);
// The size of the initializers that are large enough to stay on disk.
uint64_t weight_bytes(const Model& model);
// The inputs that no node reads.
std::vector<std::string> unread_inputs(const Model& model);
// Whether two runs may differ by design.
bool has_randomness(const Model& model);
// Nodes in subgraphs and local functions are counted too.
std::map<std::string, size_t> count_operators(const Model& model);
// The tensors that are computed from shapes and constants alone.
std::set<std::string> shape_tensors(const Model& model);
// Whether the tensor's last two axes are rows and columns of a picture, as after a convolution or a pooling.
bool is_feature_map(const Model& model, const std::string& tensor);
// The whole numbers that the model holds as small constants or as sizes of constants. A size that was fixed at export
// is often among them.
std::set<int64_t> whole_constants(const Model& model);

// What values an input can take.
struct InputLimits {
  std::optional<int64_t> index_bound;  // The input indexes a table of this many rows.
  bool positive = false;               // The input goes straight into a logarithm, a root or a divisor.
};
InputLimits input_limits(const Model& model, const std::string& input);

// The name of the node that a runtime's error message is about, found by name or else by operator. Empty if the message
// does not identify one.
std::string node_named_in(const Model& model, std::string_view message);

}  // namespace twinrun::graph
