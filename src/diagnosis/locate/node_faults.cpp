#include "diagnosis/locate/node_faults.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/differences.h"
#include "diagnosis/locate/third_opinion.h"
#include "execution/partial_run.h"
#include "graph/describe.h"

namespace twinrun {
namespace {

Replay replay_of_fault(const NodesCheck& nodes, const NodeFault& fault) {
  const graph::Model& model = nodes.test.onnx();
  const GraphStep& step = fault.step;
  std::vector<Port> ports;
  std::ranges::transform(fault.inputs, std::back_inserter(ports), port_of);
  const graph::NodeSet part = graph::boundary_between(model, names_of(fault.inputs), {step.tensor}).nodes;
  const MatchRule rule{nodes.precision, step.is_quantized};
  // A step is judged by the norm of its error alone, so the other figures of the noise are left open.
  const ErrorProfile noise{{{INT32_MAX, step.noise * step.limit() / rule.limit(), INFINITY}}, INFINITY};
  return {graph::cut(model, part, ports, {open_port({step.tensor, step.result})}),
          fault.inputs,
          {{step.tensor, astype(step.expected, step.result.dtype())}},
          {{step.tensor, step.result}},
          {{step.tensor, noise}},
          rule,
          step.ratio()};
}

Finding finding_of(const NodesCheck& nodes, const NodeFault& fault) {
  const graph::Model& model = nodes.test.onnx();
  const bool is_kernel = fault.kind == NodeFaultKind::kernel;
  Finding finding{.kind = !is_kernel                     ? CulpritKind::model_difference
                          : fault.step.nodes.size() == 1 ? CulpritKind::node
                                                         : CulpritKind::group,
                  .culprit = {.noise_ratio = fault.step.ratio()},
                  .side = is_kernel ? nodes.test : nodes.trusted,
                  .expects_other_model = !is_kernel};
  std::vector<std::string> differences;
  for (const size_t index : fault.step.nodes) {
    finding.culprit.nodes.push_back(model.nodes()[index].name);
    finding.culprit.descriptions.push_back(graph::describe(model, index, fault.inputs));
    if (fault.kind == NodeFaultKind::conversion && !fault.has_symptom)
      std::ranges::copy(
          node_differences({nodes.reference, fault.reference_nodes}, {nodes.trusted, fault.step.nodes}, index),
          std::back_inserter(differences));
  }
  if (fault.lacking) {
    const graph::Node& theirs = nodes.reference.onnx().nodes()[*fault.lacking];
    differences.insert(differences.begin(),
                       fmt::format("the reference's {} '{}' is missing before this step", theirs.op, theirs.name));
  }
  std::vector<std::string> lines = {fmt::format("Run alone, {}.", fault.detail)};
  if (!differences.empty()) lines.push_back(fmt::format("What differs: {}.", join(differences, "; ")));
  lines.push_back(std::isfinite(fault.effect)
                      ? fmt::format("This alone moves an output by {}.", percent_text(fault.effect))
                      : "This alone breaks an output.");
  finding.culprit.detail = join(lines, "\n");
  // An integer result would need its scale to be judged, and an overflow does not show on a CPU.
  if (fault.kind != NodeFaultKind::overflow && is_float(fault.step.result.dtype()))
    finding.replay = replay_of_fault(nodes, fault);
  return finding;
}

}  // namespace

Findings findings_of(const NodesCheck& nodes, const Settings& settings) {
  Findings findings{LocationAnswer::found};
  std::optional<ThirdOpinion> opinion;
  for (const NodeFault& fault : nodes.faults) {
    Finding& finding = findings.found.emplace_back(finding_of(nodes, fault));
    if (fault.kind != NodeFaultKind::kernel) continue;
    if (!opinion) opinion.emplace(nodes.trusted, nodes.test, settings);
    opinion->ask(finding);
  }
  return findings;
}

}  // namespace twinrun
