#include "diagnosis/locate/traced.h"

#include <fmt/format.h>

#include "checks/weights.h"
#include "core/text.h"
#include "diagnosis/locate/differences.h"
#include "diagnosis/locate/third_opinion.h"
#include "execution/partial_run.h"
#include "layers/inspection.h"
#include "layers/onnx/flaws.h"

namespace twinrun {
namespace {

const LayerReport& report_for(LayerReport& known, const CheckRun& check_run, const Sample& sample,
                              const Settings& settings) {
  if (!known.rows.empty() && (known.sample == sample.name || !known.faults.empty())) return known;
  Samples samples = one_sample(sample);
  // Whether the inputs are real is not known here, and only the check `nodes` calls clipping a fault.
  samples.seeded = true;
  known = inspect_traces({.reference = TraceSource::of(*check_run.reference),
                          .test = TraceSource::of(*check_run.test),
                          .samples = samples,
                          .outputs = check_run.accumulator.pairing().pairs,
                          .rule = check_run.rule().for_inner_tensors(),
                          .settings = settings});
  return known;
}

Replay replay_of_fault(const LayerReport& report, const LayerFault& fault) {
  const graph::Model& model = report.test.onnx();
  const std::string& name = fault.layer.tensor;
  std::vector<Port> ports;
  std::ranges::transform(fault.inputs, std::back_inserter(ports), port_of);
  const graph::NodeSet part = graph::boundary_between(model, names_of(fault.inputs), {name}).nodes;
  const MatchRule rule{report.precision, fault.layer.is_quantized};
  // A layer is judged by the norm of its error alone, so the other figures of the noise are left open.
  const ErrorProfile noise{{{INT32_MAX, fault.allowed / rule.limit(), INFINITY}}, INFINITY};
  return {graph::cut(model, part, ports, {open_port({name, fault.result})}),
          fault.inputs,
          {{name, astype(fault.expected, fault.result.dtype())}},
          {{name, fault.result}},
          {{name, noise}},
          rule,
          fault.layer.ratio};
}

// What two ONNX graphs themselves show to differ in the layer, each as a clause.
std::vector<std::string> graph_differences(const LayerReport& report, const LayerFault& fault) {
  std::vector<std::string> found;
  if (!report.reference.graph || fault.is_kernel || fault.kind != LayerFaultKind::wrong) return found;
  if (const auto lacking = lacking_activation(report.reference.onnx(), report.test.onnx(), fault.layer)) {
    const graph::Node& theirs = report.reference.onnx().nodes()[*lacking];
    found.push_back(fmt::format("the reference's {} '{}' is missing", theirs.op, theirs.name));
  }
  for (const size_t node : fault.has_symptom ? graph::NodeSet() : fault.layer.nodes)
    std::ranges::copy(
        node_differences({report.reference, fault.layer.reference_nodes}, {report.trusted, fault.layer.nodes}, node),
        std::back_inserter(found));
  return found;
}

Finding finding_of(const LayerReport& report, const LayerFault& fault) {
  Finding finding{.kind = !fault.is_kernel               ? CulpritKind::model_difference
                          : fault.layer.nodes.size() > 1 ? CulpritKind::group
                                                         : CulpritKind::node,
                  .culprit = fault.culprit,
                  .layer_fault = &fault};
  // One line of the source, or one kernel, may go wrong in every block of a network.
  if (const auto& source = fault.culprit.source; source && !fault.has_weights)
    finding.fault_keys = {fmt::format("{}:{}", source->file, source->line)};
  if (!report.test.graph) return finding;
  finding.side = fault.is_kernel ? report.test : report.trusted;
  finding.expects_other_model = !fault.is_kernel;
  if (const auto differences = graph_differences(report, fault); !differences.empty())
    finding.culprit.detail += fmt::format("\nWhat differs: {}.", join(differences, "; "));
  // An integer result would need its scale to be judged.
  if (!fault.inputs.empty() && is_float(fault.result.dtype())) finding.replay = replay_of_fault(report, fault);
  return finding;
}

}  // namespace

Findings findings_of(const ComparisonRun& run, const Settings& settings) {
  const LayerReport& report = run.nodes;
  Findings findings{.answer = LocationAnswer::found, .probes = report.runs};
  std::optional<ThirdOpinion> opinion;
  for (const LayerFault* fault : layer_faults(run)) {
    // One that the weights alone have shown has no layer to run again.
    const bool is_of_weights =
        std::ranges::any_of(run.weights.faults, [&](const LayerFault& each) { return &each == fault; });
    Finding finding =
        is_of_weights ? Finding{CulpritKind::model_difference, fault->culprit} : finding_of(report, *fault);
    if (fault->is_kernel && finding.replay)
      (opinion ? *opinion : opinion.emplace(report.trusted, report.test, settings)).ask(finding);
    add_finding(findings.found, std::move(finding));
  }
  if (!report.is_proved && !report.faults.empty())
    findings.reason =
        "The reference cannot be run on the test side's tensors, so only the first place that differs is known.";
  return findings;
}

Findings locate_by_traces(ComparisonRun& run, const CheckRun& check_run, const Settings& settings) {
  const LayerReport& report =
      report_for(run.nodes, check_run, check_run.accumulator.failed_samples().front().sample, settings);
  if (!report.faults.empty()) return findings_of(run, settings);
  return {
      LocationAnswer::inconclusive,
      report.gap.empty()
          ? "Inconclusive: no layer differs by more than its own rounding explains. Either small errors add up, or the "
            "runtime computes otherwise while its tensors are exposed."
          : fmt::format("Inconclusive: {}.", report.gap),
      report.runs};
}

void add_traced_layers(ComparisonRun& run, const CheckRun& check_run, const Sample& sample, const Settings& settings) {
  run.comparison.layers = report_for(run.nodes, check_run, sample, settings).rows;
  run.add_note(
      fmt::format("The layers are the test side's, aligned by value with the reference's on {}.", run.nodes.sample));
}

}  // namespace twinrun
