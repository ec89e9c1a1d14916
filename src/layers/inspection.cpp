#include "layers/inspection.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "core/progress.h"
#include "core/text.h"

namespace twinrun {
namespace {

LayerReport judge_sample(const LayerTask& task, const Sample& sample, Tracer& reference, Tracer& test,
                         const ReportOptions& options, const Tensors& unexposed) {
  auto tracing = std::async(std::launch::async, [&] { return test.run(sample.tensors); });
  const Trace theirs = reference.run(sample.tensors);
  const Trace ours = tracing.get();
  const TracePair traces{
      theirs,      ours, task.outputs, task.rule, same_model(task.reference.side, task.test.side), task.settings.seed,
      task.anchors};
  size_t runs = 0;
  const Rerun rerun = [&](const Tensors& substitutes, const std::optional<Rounding>& rounding, const auto& wanted) {
    ++runs;
    return reference.run(sample.tensors, substitutes, rounding, wanted);
  };
  LayerReport report;
  if (task.reference.takes_substitutes()) {
    const AlignedTraces aligned = align_by_substitution(traces, rerun);
    EffectMeter meter(traces, aligned.layers, rerun, sample.tensors);
    report = report_on(traces, aligned, meter, options);
    const double explained = std::max(report.output_error, rounding_unit(task.rule.shown_precision()));
    if (report.gap.empty() && meter.error_of(unexposed) > policy::most_unexposed_error * explained)
      report.gap = "with its tensors exposed, the test side gives other outputs";
  } else {
    report = report_on_saved_traces(traces);
  }
  report.sample = sample.name;
  report.runs = runs;
  return report;
}

std::map<std::string, double> peaks_in(Tracer& tracer, const Samples& samples) {
  std::map<std::string, double> peaks;
  const size_t count = std::min(samples.size(), policy::most_samples_for_ranges);
  for (size_t i = 0; i < count; ++i) {
    const Trace trace = tracer.run(samples.at(i * samples.size() / count).tensors);
    for (const TracedNode& node : trace.nodes()) {
      for (const std::string& name : node.results) {
        if (const Tensor* value = trace.find(name))
          peaks[name] = std::max(peaks[name], statistics(*value, *value).reference_peak());
      }
    }
  }
  return peaks;
}

// The option with which the test side runs its nodes as they are written.
std::optional<Option> plain_option(const ModelOnBackend& test) {
  const Capabilities capabilities = test.backend->capabilities();
  // A runtime that builds the graph itself has no nodes that are written.
  if (!capabilities.trace_layers || test.graph || test.held) return std::nullopt;
  return capabilities.optimizer_levels.empty() ? capabilities.perturb_layers : capabilities.optimizer_levels.back();
}

}  // namespace

LayerReport judge_layers(const LayerTask& task, Tracer& test, const ReportOptions& options, const Tensors& unexposed) {
  report_progress(task.settings.progress, "Aligning the layers");
  Tracer reference(task.reference, true, task.settings);
  ReportOptions with_peaks = options;
  with_peaks.peaks = [&] { return peaks_in(reference, task.samples); };
  LayerReport report = judge_sample(task, task.samples.at(task.index), reference, test, with_peaks, unexposed);
  // The worst sample may be the worst because it leaves the calibrated ranges. A fault then gives a small share of its
  // error, and the main share of another's. Or it may show nothing of the fault at all.
  const size_t count = std::min(task.samples.size(), policy::most_traced_samples);
  const bool is_in_doubt = report.has_lesser || report.has_idle || task.has_failed;
  for (size_t i = 1; i < count && report.faults.empty() && is_in_doubt; ++i) {
    const Sample sample = task.samples.at((task.index + i * task.samples.size() / count) % task.samples.size());
    LayerReport other = judge_sample(task, sample, reference, test, {false, nullptr, options.flaw_of}, {});
    // A corrected bias helps some samples and harms others, so one that was picked for its harm proves nothing.
    const auto is_proved = [](const LayerFault& each) { return each.is_harmful && !each.may_be_correction; };
    if (!other.faults.empty() && std::ranges::all_of(other.faults, is_proved)) return other;
    if (report.gap.empty() && !other.faults.empty())
      report.gap = fmt::format("on {} some layers are off by more than their own rounding", sample.name);
  }
  return report;
}

LayerReport inspect_traces(const LayerTask& task) {
  const ReportOptions options{!task.samples.seeded, task.has_failed ? &task.given : nullptr};
  Tracer test(task.test, false, task.settings);
  LayerReport report = judge_layers(task, test, options, task.given);
  const auto plain = plain_option(task.test.side);
  if (report.faults.empty() || !plain) return report;
  LayerReport of_file;
  try {
    Tracer on_plain_kernels({task.test.side.with(*plain)}, false, task.settings);
    of_file = judge_layers(task, on_plain_kernels, {options.real_inputs}, {});
  } catch (const Error&) {
    return report;  // The plain kernels may lack an operator, and the faults are known without them.
  }
  report.runs += of_file.runs;
  // A layer can be said to be right only where it was seen to be, on the same sample.
  for (LayerFault& fault : of_file.sample == report.sample ? std::span(report.faults) : std::span<LayerFault>()) {
    // The plain kernels may show more tensors, and so split the layer.
    const auto fails_within = [&](const JudgedLayer& each) {
      return each.fails &&
             std::ranges::find_first_of(each.traced_nodes, fault.layer.traced_nodes) != each.traced_nodes.end();
    };
    fault.is_kernel = fault.kind == LayerFaultKind::wrong &&
                      std::ranges::count(of_file.layers, fault.layer.tensor, &JudgedLayer::tensor) > 0 &&
                      std::ranges::none_of(of_file.layers, fails_within);
    if (fault.is_kernel)
      fault.culprit.detail += "\nThe layer is right on the runtime's plain kernels, so the file is not at fault.";
  }
  return report;
}

bool cpu_may_saturate(const std::string& cpu) { return cpu.find("avx2") != cpu.npos && cpu.find("vnni") == cpu.npos; }

}  // namespace twinrun
