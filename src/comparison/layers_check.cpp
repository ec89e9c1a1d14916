#include "comparison/layers_check.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"

namespace twinrun {
namespace {

// The largest relative error of an output, as the test side really runs.
double configured_error(const CheckRun& check_run, const Tensors& inputs) {
  const Tensors expected = check_run.reference->run(inputs);
  const Tensors got = check_run.test->run(inputs);
  const Padding padding(inputs, false);
  double error = 0;
  for (const Pair& pair : check_run.accumulator.pairing().pairs) {
    const Tensor* ours = find(got, pair.test);
    const Tensor* theirs = find(expected, pair.reference);
    if (ours == nullptr || theirs == nullptr || ours->shape() != theirs->shape() || !is_float(theirs->dtype()))
      continue;
    const Statistics found = statistics(padding.removed_from(*theirs), padding.removed_from(*ours));
    if (found.error_squares > 0) error = std::max(error, found.relative_l2());
  }
  return error;
}

// Many CPUs saturate a little in int8, which the user cannot mend in the runtime. That gets a note.
void judge_saturation(NodesCheck& nodes, TraceReport& report) {
  // A fault in the file can drive later layers into saturation, which is then no fault of theirs.
  const bool is_sound = std::ranges::all_of(report.faults, &LayerFault::is_kernel);
  std::vector<std::string> slight;
  std::erase_if(report.faults, [&](const LayerFault& fault) {
    if (!fault.is_kernel || (is_sound && fault.effect >= policy::main_fault_share * report.output_error)) return false;
    slight.push_back(fault.culprit.nodes.front());
    return true;
  });
  if (is_sound && !slight.empty()) {
    nodes.notes.push_back(
        fmt::format("This CPU has no VNNI, and its int8 kernels are less exact than rounding in {}. That is the "
                    "smaller part of the outputs' error.",
                    quoted_list(slight)));
  }
  if (const auto first = std::ranges::find_if(report.faults, &LayerFault::is_kernel); first != report.faults.end()) {
    nodes.causes.push_back(
        {CauseKind::int8_saturation,
         "this CPU has no VNNI, so sums of uint8 times int8 saturate at 16 bits: on plain kernels the layer is right",
         "Quantize with 7-bit weights (in NNCF, overflow_fix=OverflowFix.ENABLE), or run on a CPU with VNNI.",
         {},
         first->culprit.nodes.front()});
  }
}

// The worst sample may be the worst because it leaves the calibrated ranges. A fault then gives a small share of its
// error, and the main share of another's.
void try_other_samples(NodesCheck& nodes, const CheckRun& check_run, const Samples& samples, const Settings& settings) {
  const size_t count = std::min(samples.size(), policy::most_traced_samples);
  for (size_t i = 1; i < count; ++i) {
    const Sample sample =
        samples.at((check_run.accumulator.worst_index() + i * samples.size() / count) % samples.size());
    // Clipping has been judged on the worst sample.
    TraceReport report = trace_sample(check_run, sample, false, settings);
    const auto counts = [](const LayerFault& fault) { return fault.is_harmful && !fault.is_kernel; };
    if (report.faults.empty() || !std::ranges::all_of(report.faults, counts)) continue;
    *nodes.traced = std::move(report);
    nodes.traced_sample = sample.name;
    return;
  }
}

// Whether the outputs mismatch, and by no more than the layers that were checked explain.
bool fails_by_conversion(const CheckRun& check_run, double error, const TraceReport& report) {
  if (error > policy::lossy_error_margin * report.output_error) return false;
  const std::vector<FailedSample>& failures = check_run.accumulator.failed_samples();
  if (failures.empty()) return check_run.accumulator.is_ruined();
  const MatchRule& rule = check_run.accumulator.rule();
  return rule.is_quantized() && std::isfinite(failures.front().ratio) &&
         std::ranges::none_of(failures.front().failed,
                              [&](const std::string& name) { return rule.tolerance_for(name).has_value(); });
}

}  // namespace

bool goes_by_traces(const CheckRun& check_run) {
  const Runner& reference = *check_run.reference;
  const Runner& test = *check_run.test;
  if (!can_trace(reference) || !can_trace(test)) return false;
  const bool suits_cuts = reference.side().can_cut() || reference.side().backend->capabilities().trace_calls ||
                          same_model(reference.side(), test.side());
  return !test.side().can_cut() || !suits_cuts;
}

std::string why_no_layers(const CheckRun& check_run) {
  const bool is_test = !can_trace(*check_run.test);
  const ModelOnBackend& side = (is_test ? check_run.test : check_run.reference)->side();
  const Capabilities capabilities = side.backend->capabilities();
  const char* role = is_test ? "the test side" : "the reference";
  if (!capabilities.keeps_process || !capabilities.loads_file) {
    return fmt::format(
        "{} shows no inner tensors{}. It may return them among its outputs, under names that begin with '{}'.", role,
        side.graph && !capabilities.keeps_process
            ? ", and its command has no {model}, so it cannot be given parts of a model"
            : "",
        layer_prefix);
  }
  return fmt::format(
      "{}, {}, shows no inner tensors. Export the model with inner results as further outputs, or export its parts one "
      "by one, and compare those.",
      role, side.spec.name);
}

TraceReport trace_sample(const CheckRun& check_run, const Sample& sample, bool real_inputs, const Settings& settings) {
  report_progress(settings.progress, "Aligning the layers");
  return report_on_traces({*check_run.reference, *check_run.test, sample.tensors, check_run.accumulator.pairing().pairs,
                           check_run.accumulator.rule().for_inner_tensors(), real_inputs, settings});
}

NodesCheck check_layers(const CheckRun& check_run, const Precisions& precisions, const Samples& samples,
                        const Settings& settings) {
  const auto unchecked = [](const std::string& why) { return NodesCheck{.notes = {unchecked_nodes_note(why)}}; };
  if (!goes_by_traces(check_run)) return unchecked(why_no_layers(check_run));
  if (!precisions.same_model && (precisions.reference.quantized || is_integer(precisions.reference.weights)))
    return unchecked("that needs a float model as the reference.");
  const Sample sample = samples.at(check_run.accumulator.worst_index());
  NodesCheck nodes;
  TraceReport& report = nodes.traced.emplace(trace_sample(check_run, sample, !samples.seeded, settings));
  nodes.traced_sample = sample.name;
  if (!report.is_proved) return unchecked("that needs PyTorch, an ONNX model or an IR as the reference.");
  if (report.faults.empty() && !report.lesser.empty()) try_other_samples(nodes, check_run, samples, settings);
  const auto in_file = static_cast<size_t>(std::ranges::count(report.faults, false, &LayerFault::is_kernel));
  if (in_file >= policy::fewest_retrained_layers &&
      static_cast<double>(in_file) > policy::retrained_layer_share * static_cast<double>(report.weighted_layers) &&
      report.weighted_layers > 0)
    nodes.notes.emplace_back("Most layers differ from the reference's, so the two may have other weights.");
  if (!report.overflowed.empty()) {
    nodes.notes.push_back(fmt::format(
        "In {}, the biases of channels with tiny weights did not fit an int32, and those channels are wrong. That is "
        "the smaller part of the outputs' error. Setting such weights to zero before quantizing avoids it.",
        quoted_list(report.overflowed)));
  }
  if (!report.lesser.empty()) {
    nodes.notes.push_back(fmt::format(
        "Some steps are off by more than their own rounding, but give the smaller part of the outputs' error of {} on "
        "{}. Alone, each moves an output by: {}. A quantizer may change a layer on purpose, and a small fault looks "
        "the same.",
        percent_text(report.output_error), nodes.traced_sample, join(report.lesser, ", ")));
  }
  const Runner& test = *check_run.test;
  if (test.own_precision().quantized && test.side().backend->capabilities().may_saturate && cpu_may_saturate(test))
    judge_saturation(nodes, report);

  Check check{.name = to_string(CheckKind::nodes), .precision = check_run.accumulator.rule().shown_precision()};
  if (!report.faults.empty()) {
    std::vector<std::string> lines;
    for (const LayerFault& fault : report.faults) lines.push_back(fault.culprit.nodes.front() + ": " + fault.summary);
    check.verdict = Verdict::mismatch;
    check.reason = first_faults_text(lines);
    nodes.check = check;
    return nodes;
  }
  if (!report.has_checked_most()) {
    nodes.notes.push_back(
        unchecked_nodes_note("too few of the test side's tensors have a counterpart in the reference."));
    return nodes;
  }
  const double error = configured_error(check_run, sample.tensors);
  if (error > policy::most_unexposed_error * std::max(report.output_error, rounding_unit(check.precision))) {
    nodes.notes.push_back(unchecked_nodes_note("with its tensors exposed, the test side gives other outputs."));
    return nodes;
  }
  if (report.checked_layers < report.weighted_layers) {
    nodes.notes.push_back(
        fmt::format("{} of the {} with weights had no counterpart nearby, and could not be checked alone.",
                    report.weighted_layers - report.checked_layers, counted(report.weighted_layers, "layer")));
  }
  const bool is_complete = report.checked_layers == report.weighted_layers && report.weighted_layers > 0 &&
                           report.sound_steps == report.steps;
  if (is_complete && fails_by_conversion(check_run, error, report)) {
    nodes.causes.push_back(
        {CauseKind::lossy,
         "every layer is right within its own rounding and range, and their errors add up. These lose most: " +
             report.costliest,
         "Keep them in a finer type, or calibrate on inputs like these."});
  }
  check.reason = fmt::format("On {}, {} of {} are within their own rounding.", sample.name, report.sound_steps,
                             counted(report.steps, "step"));
  nodes.check = check;
  return nodes;
}

}  // namespace twinrun
