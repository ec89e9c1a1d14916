// Which nodes run on whole steps, and which tensors are rounded to them.
#pragma once

#include "graph/precision_plan.h"

namespace twinrun::graph {

struct Placement {
  std::vector<bool> is_int8;
  // The nodes that fp16 must leave alone: those, and the activations that are fused with them.
  std::vector<bool> is_held;
  std::set<std::string> rounded;
  // A node that only moves values keeps its input's steps.
  std::map<std::string, std::string> steps_from;
  std::set<std::pair<size_t, std::string>> rounded_reads;
};

Placement place_steps(const Model& model, const PrecisionPlan& lowering);

Model to_int8(const Model& model, const Placement& placement, const Ranges& ranges, const PrecisionPlan& lowering);
Model to_fp16(const Model& model, const std::set<std::string>& nodes, bool imitates);

}  // namespace twinrun::graph
