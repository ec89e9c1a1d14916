#include "checks/own_precision.h"

#include <algorithm>

#include "core/arrays.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "sequence/state.h"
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

ptrdiff_t judged_outputs(const graph::Model& model, const std::vector<StateLink>& links) {
  return std::ranges::count_if(model.outputs(),
                               [&](const Port& port) { return links.empty() || !is_cache_output(port.name); });
}

// The outputs that no narrow type lies on the way to, in this step or through the state of an earlier one.
std::set<std::string> fp32_outputs_of(const graph::Model& model, const std::vector<StateLink>& links) {
  std::set<std::string> found;
  for (const Port& output : model.outputs()) {
    if (is_fp32_throughout(model, output.name)) found.insert(output.name);
  }
  for (size_t known = 0; std::exchange(known, found.size()) != found.size();) {
    for (const StateLink& link : links) {
      if (found.contains(link.output)) continue;
      const std::set<std::string> later = graph::computed_from(model, link.input);
      std::erase_if(found, [&](const std::string& name) { return later.contains(name); });
    }
  }
  return found;
}

}  // namespace

std::optional<MatchRule> rule_for_fp32_outputs(const ModelOnBackend& reference, const ModelOnBackend& test,
                                               const Criteria& criteria, const std::vector<StateLink>& links) {
  if (!reference.graph || !test.graph || judged_outputs(*reference.graph, links) < 2 ||
      !criteria.box_outputs.boxes.empty())
    return std::nullopt;
  MatchRule rule{.criteria = criteria};
  const std::set<std::string> ours = fp32_outputs_of(*test.graph, links);
  const std::set<std::string> theirs = ours.empty() ? ours : fp32_outputs_of(*reference.graph, links);
  bool has_any = false;
  for (const Pair& pair :
       pair_outputs(names_of(reference.graph->outputs()), names_of(test.graph->outputs()), criteria).pairs) {
    // A cache is judged by what it does to the logits, since two sound models may store it differently.
    if (!links.empty() && is_cache_output(pair.reference)) continue;
    const bool is_fp32 = ours.contains(pair.test) && theirs.contains(pair.reference);
    has_any = has_any || is_fp32;
    if (!is_fp32) rule.criteria.ignored_outputs.push_back(pair.reference);
  }
  return has_any ? std::optional(rule) : std::nullopt;
}

}  // namespace twinrun
