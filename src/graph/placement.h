// Decides which nodes run in int8 and which tensors get a Q/DQ pair, and applies that to a model.
#pragma once

#include "graph/precision_plan.h"

namespace twinrun::graph {

struct Placement {
  std::vector<bool> is_int8;
  // The nodes that must not become fp16: the int8 nodes, and the activations that are fused with them.
  std::vector<bool> is_held;
  // The tensors that get a Q/DQ pair.
  std::set<std::string> rounded;
  // Maps the output of a node that only moves values to its input, whose scale and zero point it shares.
  std::map<std::string, std::string> steps_from;
  // Each pair is a node and an input that it reads through the Q/DQ pair. Other nodes read the original tensor.
  std::set<std::pair<size_t, std::string>> rounded_reads;
};

Placement place_steps(const Model& model, const PrecisionPlan& lowering);

Model to_int8(const Model& model, const Placement& placement, const Ranges& ranges, const PrecisionPlan& lowering);
Model to_fp16(const Model& model, const std::set<std::string>& nodes, bool imitates);

}  // namespace twinrun::graph
