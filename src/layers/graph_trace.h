// Traces of ONNX models.
#pragma once

#include "graph/cut.h"
#include "graph/quantized.h"
#include "layers/trace.h"

namespace twinrun {

// Reads the nodes, the ranges and the weights of a model once, for the traces of all its runs.
class GraphOutline {
 public:
  // Whether the integers of a Q/DQ pair are in a trace, or only the floats that come out of it.
  enum class Integers { outside_pairs, all };

  explicit GraphOutline(graph::Model model, Integers shown = Integers::outside_pairs);

  // `values` are the inputs and inner tensors of one run. Integers are read as the real numbers that they stand for.
  Trace trace(Tensors values, const Tensors& outputs) const;
  // The reverse: real numbers as the model stores them in that tensor.
  Tensor as_stored(const std::string& name, const Tensor& real, DType dtype) const;

 private:
  graph::Model model_;
  Trace nodes_;
  std::set<std::string> hidden_;
};

// The places in the graph of those of a trace's nodes that have one.
graph::NodeSet places_of(const Trace& trace, const std::vector<size_t>& nodes);

}  // namespace twinrun
