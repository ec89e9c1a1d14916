#include "comparison/own_precision.h"

#include <algorithm>

#include "core/arrays.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "verdict/pairing.h"

namespace twinrun {
namespace {

bool is_fp32_throughout(const graph::Model& model, const std::string& output) {
  const graph::Boundary path = graph::boundary_between(model, {}, {output});
  // The types inside a subgraph or a function are not seen here.
  const auto hides_nodes = [&](size_t index) {
    const graph::Node& node = model.nodes()[index];
    return node.op == "If" || node.op == "Loop" || node.op == "Scan" || !node.domain.empty();
  };
  std::vector<Port> inputs = model.inputs();
  std::erase_if(inputs, [&](const Port& port) { return std::ranges::count(path.inputs, port.name) == 0; });
  const Port& declared = *std::ranges::find(model.outputs(), output, &Port::name);
  if (path.nodes.empty() || std::ranges::any_of(path.nodes, hides_nodes) || declared.dtype != DType::float32)
    return false;
  const graph::Model part = graph::cut(model, path.nodes, inputs, {declared});
  return !graph::is_quantized(part) &&
         std::max(graph::float_precision(part), graph::weight_precision(part)) <= Precision::fp32;
}

}  // namespace

std::optional<MatchRule> rule_for_fp32_outputs(const ModelOnBackend& reference, const ModelOnBackend& test,
                                               const Criteria& criteria) {
  if (!reference.graph || !test.graph || reference.graph->outputs().size() < 2 || !criteria.box_outputs.boxes.empty())
    return std::nullopt;
  MatchRule rule{.criteria = criteria};
  bool has_any = false;
  for (const Pair& pair :
       pair_outputs(names_of(reference.graph->outputs()), names_of(test.graph->outputs()), criteria).pairs) {
    const bool is_fp32 =
        is_fp32_throughout(*test.graph, pair.test) && is_fp32_throughout(*reference.graph, pair.reference);
    has_any = has_any || is_fp32;
    if (!is_fp32) rule.criteria.ignored_outputs.push_back(pair.reference);
  }
  return has_any ? std::optional(rule) : std::nullopt;
}

}  // namespace twinrun
