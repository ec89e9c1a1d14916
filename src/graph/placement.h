// Decides which nodes run in int8 and which tensors get a Q/DQ pair, and applies that to a model.
#pragma once

#include "graph/precision_plan.h"

namespace twinrun::graph {

struct Placement {
  std::vector<bool> is_int8;
  // The nodes that must not become fp16: the int8 nodes, and the activations that are fused with them.
  std::vector<bool> excluded_from_fp16;
  // The tensors that get a Q/DQ pair.
  std::set<std::string> quantized;
  // Maps the output of a node that only moves values to its input, whose scale and zero point it shares.
  std::map<std::string, std::string> params_from;
  // Each pair is a node and an input that it reads through the Q/DQ pair. Other nodes read the original tensor.
  std::set<std::pair<size_t, std::string>> quantized_reads;
};

Placement place_qdq(const Model& model, const PrecisionPlan& plan);

Model to_int8(const Model& model, const Placement& placement, const Ranges& ranges, const PrecisionPlan& plan);
Model to_fp16(const Model& model, const std::set<std::string>& nodes, bool simulates);

}  // namespace twinrun::graph
