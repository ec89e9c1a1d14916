// Compares, by value, what a node of the test model reads with what its partner in the reference reads.
#pragma once

#include "layers/onnx/agreement.h"

namespace twinrun {

// Both models on one sample.
struct Wiring {
  const graph::Model& reference;
  const Tensors& reference_values;
  const graph::Model& test;
  const Alignment& alignment;

  // Whether the test model's tensor has the value of the reference's.
  bool agrees(const std::string& tensor, const std::string& reference_tensor) const;
  // Clauses for a node that reads one value twice, its inputs in another order, or a constant for a computed value.
  std::vector<std::string> differences(const graph::Node& node, const graph::Node& partner) const;
  // The node's inputs that agree with some tensor of the reference, but with none that the partner reads.
  std::vector<size_t> stray_inputs(const graph::Node& node, const graph::Node& partner) const;
  // A wrong mask or index may equal another tensor of the reference by chance, and so look right. This follows such a
  // tensor, and the one that it should equal, back through both graphs to the first pair that differs.
  std::optional<Pair> origin_of(std::string tensor, std::string reference_tensor) const;
};

}  // namespace twinrun
