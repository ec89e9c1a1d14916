#include "diagnosis/locate/traced.h"

#include <fmt/format.h>

#include "comparison/layers_check.h"

namespace twinrun {
namespace {

const TraceReport& report_for(NodesCheck& nodes, const CheckRun& check_run, const Sample& sample,
                              const Settings& settings) {
  if (nodes.traced && (nodes.traced_sample == sample.name || !nodes.traced->faults.empty())) return *nodes.traced;
  nodes.traced_sample = sample.name;
  // Whether the inputs are real is not known here, and only the check `nodes` calls clipping a fault.
  return nodes.traced.emplace(trace_sample(check_run, sample, false, settings));
}

}  // namespace

Findings findings_of(const TraceReport& report) {
  Findings findings{.answer = LocationAnswer::found, .probes = report.runs};
  for (const LayerFault& fault : report.faults) {
    Finding finding{.kind = fault.is_kernel ? CulpritKind::node : CulpritKind::model_difference,
                    .culprit = fault.culprit};
    // One line of the source, or one kernel, may go wrong in every block of a network.
    if (const auto& source = fault.culprit.source; source && !fault.has_weights)
      finding.fault_keys = {fmt::format("{}:{}", source->file, source->line)};
    add_finding(findings.found, std::move(finding));
  }
  if (!report.is_proved && !findings.found.empty())
    findings.reason =
        "The reference cannot be run on the test side's tensors, so only the first place that differs is known.";
  return findings;
}

Findings locate_by_traces(ComparisonRun& run, const CheckRun& check_run, const Settings& settings) {
  const TraceReport& report =
      report_for(run.nodes, check_run, check_run.accumulator.failed_samples().front().sample, settings);
  if (!report.faults.empty()) return findings_of(report);
  if (!report.has_checked_most())
    return {LocationAnswer::inconclusive,
            "Inconclusive: too few of the test side's tensors have a counterpart in the reference.", report.runs};
  return {LocationAnswer::inconclusive,
          "Inconclusive: no layer differs by more than its own rounding explains. Either small errors add up, or the "
          "runtime "
          "computes otherwise while its tensors are exposed.",
          report.runs};
}

void add_traced_layers(ComparisonRun& run, const CheckRun& check_run, const Sample& sample, const Settings& settings) {
  run.comparison.layers = report_for(run.nodes, check_run, sample, settings).layers;
  run.comparison.notes.push_back(fmt::format(
      "The layers are the test side's, aligned by value with the reference's on {}.", run.nodes.traced_sample));
}

}  // namespace twinrun
