#include "repair/faults.h"

#include <algorithm>

#include "core/text.h"
#include "graph/weight_variants.h"
#include "repair/conversion_repairs.h"
#include "repair/port_repairs.h"
#include "repair/restoring.h"
#include "repair/runtime_repairs.h"

namespace twinrun::repair {
namespace {

Fault fault_at(FaultPlace place, const Culprit& culprit, Candidates candidates) {
  std::string detail = join(culprit.descriptions, "\n") + "\n" + culprit.detail;
  if (culprit.source)
    detail += "\nThe mistake is in the PyTorch source or in the export. Change it there, and export again.";
  return {.place = place,
          .nodes = culprit.nodes,
          .detail = detail,
          .source = culprit.source,
          .candidates = std::move(candidates)};
}

Fault fault_of(const ComparisonRun& run, const Finding& finding) {
  const Culprit& culprit = finding.culprit;
  switch (finding.kind) {
    case CulpritKind::fused: return fault_at(FaultPlace::fusion, culprit, fusion_repairs(culprit.nodes));
    case CulpritKind::group: return fault_at(FaultPlace::kernel, culprit, fusion_repairs(culprit.nodes));
    case CulpritKind::node: return fault_at(FaultPlace::kernel, culprit, kernel_repairs(culprit.nodes));
    case CulpritKind::drift: return fault_at(FaultPlace::kernel, culprit, {});
    default: break;
  }
  const auto& original = run.check_runs.front().reference->side().graph;
  Candidates candidates;
  if (original && !finding.replacements.empty()) candidates.push_back(restoring(*original, finding.replacements));
  if (original) candidates.push_back(restoring_bodies(*original));
  return fault_at(FaultPlace::model, culprit, candidates);
}

Fault fault_of(const ComparisonRun& run, const LayerFault& fault, const Culprit& culprit, const Samples& samples) {
  if (fault.is_kernel) {
    const bool saturates = std::ranges::count(run.cause_kinds, CauseKind::int8_saturation) > 0;
    return fault_at(FaultPlace::kernel, culprit, saturates ? Candidates{} : fusion_repairs(culprit.nodes));
  }
  if (fault.kind == LayerFaultKind::overflow)
    return fault_at(FaultPlace::model, culprit, {overflow_repair(run.nodes, fault, samples)});
  // The other repairs take their values from the original's graph.
  return fault_at(FaultPlace::model, culprit,
                  run.nodes.reference.graph ? conversion_repairs(run.nodes, fault, samples) : Candidates{});
}

// The nodes keep their indices in the variant, and only read other constants.
std::optional<Change> store_weights_unsigned(graph::Draft& draft) {
  const graph::Model variant = graph::with_unsigned_weights(draft.model(), true);
  bool changed = false;
  for (size_t node = 0; node < variant.nodes().size(); ++node) {
    const std::vector<std::string>& inputs = variant.nodes()[node].inputs;
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (inputs[input] == draft.node(node).inputs[input]) continue;
      draft.name_after(inputs[input].empty() ? "unsigned" : draft.node(node).inputs[input]);
      draft.set_input({node, input}, draft.constant(*variant.constant(inputs[input])));
      draft.forget_shape(draft.node(node).outputs.at(0));
      changed = true;
    }
  }
  if (!changed) return std::nullopt;
  return Change{RepairKind::unsigned_weights, "Stored the int8 weights as uint8, whose kernels do not saturate."};
}

bool is_at_inputs(CauseKind kind) {
  return kind == CauseKind::input_channel_order || kind == CauseKind::input_scale || kind == CauseKind::input_layout ||
         kind == CauseKind::input_order;
}

Fault fault_of(const ComparisonRun& run, const ProvedCause& cause, const Samples& samples) {
  const std::string name(row_of(cause.kind).name);
  Fault fault{.place = FaultPlace::whole,
              .key = name + (cause.corrections.empty() ? "" : " " + cause.corrections.front().port),
              .detail = fmt::format("{}: {}. {}", name, cause.evidence, cause.advice),
              .candidates = port_repairs(cause.corrections, run.comparison, is_at_inputs(cause.kind))};
  if (cause.kind == CauseKind::int8_saturation) fault.candidates = {store_weights_unsigned};
  if (cause.kind == CauseKind::calibration && run.nodes.test.graph && !run.nodes.test.derived)
    fault.candidates = {recalibration(run.nodes, samples)};
  if (cause.kind == CauseKind::lossy) fault.candidates = lossy_repairs(run.nodes, samples);
  return fault;
}

// Where these are proved, the culprits are only where they show.
bool goes_before_culprits(CauseKind kind) {
  return kind == CauseKind::output_order || kind == CauseKind::input_order || kind == CauseKind::int8_saturation ||
         kind == CauseKind::calibration;
}

}  // namespace

std::vector<Fault> faults_of(const ComparisonRun& run, const std::vector<Finding>& findings, const Samples& samples) {
  std::vector<Fault> faults;
  for (const Finding& finding : findings) {
    // The places of a layer's nodes hold in the file's own graph only.
    const bool is_layer = finding.layer_fault != nullptr && run.nodes.test.graph && !run.nodes.test.derived;
    faults.push_back(is_layer ? fault_of(run, *finding.layer_fault, finding.culprit, samples) : fault_of(run, finding));
  }
  for (const ProvedCause& cause : run.causes)
    faults.insert(goes_before_culprits(cause.kind) ? faults.begin() : faults.end(), fault_of(run, cause, samples));
  return faults;
}

}  // namespace twinrun::repair
