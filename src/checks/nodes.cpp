#include "checks/nodes.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/readings.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "execution/flattened.h"
#include "graph/control_flow.h"
#include "graph/facts.h"
#include "layers/layer_status.h"
#include "layers/onnx/graph_inspection.h"
#include "passes/saved_pass.h"

namespace twinrun {
namespace {

constexpr const char* by_outputs = "--quick accepts the outputs alone.";

Unanswered shows_nothing(const ModelOnBackend& side, const std::string& role) {
  const Capabilities capabilities = side.backend->capabilities();
  if (capabilities.is_served) return {"A server shows no inner tensors.", "Compare the file that it has loaded."};
  if (capabilities.keeps_process && capabilities.loads_file)
    return {
        fmt::format("{}, {}, shows no inner tensors.", role, side.spec.name),
        "Export the model with inner results as further outputs, or export its parts one by one, and compare those."};
  return {fmt::format("{} shows no inner tensors{}.", role,
                      side.graph && !capabilities.keeps_process
                          ? ", and its command has no {model}, so it cannot be given parts of a model"
                          : ""),
          fmt::format("It may return them among its outputs, under names that begin with '{}'.", layer_prefix)};
}

// Whether the file is judged on a trusted runtime, and the test side's kernels by cuts.
bool goes_by_graph(const TraceSource& test) { return test.side.graph && (test.side.can_cut() || !test.gives_layers); }

bool may_saturate(const Runner& test) {
  const auto& settings = test.info().settings;
  return test.own_precision().quantized && (test.side().graph || test.side().backend->capabilities().may_saturate) &&
         cpu_may_saturate(settings.contains("host.cpu") ? settings.at("host.cpu") : this_machine().cpu);
}

// Many CPUs saturate a little in int8, which the user cannot mend in the runtime. That gets a note.
void judge_saturation(LayerReport& report) {
  // A fault in the file can drive later layers into saturation, which is then no fault of theirs.
  const bool is_sound = std::ranges::all_of(report.faults, &LayerFault::is_kernel);
  std::vector<std::string> slight;
  std::erase_if(report.faults, [&](const LayerFault& fault) {
    if (!fault.is_kernel || (is_sound && fault.share >= policy::main_fault_share)) return false;
    slight.push_back(fault.culprit.nodes.front());
    return true;
  });
  if (is_sound && !slight.empty()) {
    report.notes.push_back(
        fmt::format("This CPU has no VNNI, and its int8 kernels are less exact than rounding in {}. That is the "
                    "smaller part of the outputs' error.",
                    quoted_list(slight)));
  }
  if (const auto first = std::ranges::find_if(report.faults, &LayerFault::is_kernel); first != report.faults.end()) {
    report.causes.push_back(
        {CauseKind::int8_saturation,
         "this CPU has no VNNI, so sums of uint8 times int8 saturate at 16 bits: on plain kernels the layer is right",
         "Quantize with 7-bit weights (in NNCF, overflow_fix=OverflowFix.ENABLE), or run on a CPU with VNNI.",
         {},
         first->culprit.nodes.front()});
  }
}

// Whether the outputs mismatch by an error that has a size, and that no tolerance has judged.
bool fails_by_size(const CheckAccumulator& accumulator) {
  if (accumulator.failed_samples().empty()) return accumulator.is_ruined();
  const FailedSample& worst = accumulator.failed_samples().front();
  return std::isfinite(worst.ratio) && std::ranges::none_of(worst.failed, [&](const std::string& name) {
           return accumulator.rule().tolerance_for(name).has_value();
         });
}

LayerReport look_into(const SinglePass& pass, const CheckRun& check_run, bool is_over_steps, const Anchors& anchors,
                      const Settings& settings) {
  const Sample sample = pass.samples.at(pass.index);
  Tensors given = pass.test->run(sample.tensors);
  for (NamedTensor& each : given) each.tensor = copy(each.tensor);
  const std::vector<Pair> outputs = is_over_steps ? outputs_of_one_call(pass) : check_run.accumulator.pairing().pairs;
  TraceSource reference = TraceSource::of(*pass.reference);
  TraceSource test = TraceSource::of(*pass.test);
  // The layers of a merged decoder all lie inside an If. The flattened model holds for this one sample only.
  const bool flattens = test.side.graph && std::ranges::any_of(test.side.graph->nodes(), graph::has_body) &&
                        (is_over_steps || check_run.rule().is_quantized());
  for (TraceSource* source : {&reference, &test}) {
    if (flattens && source->side.can_cut()) source->side = flattened(source->side, sample.tensors).side;
  }
  Samples one = one_sample(sample);
  one.seeded = pass.samples.seeded;
  // That rounding adds up in the logits or the state is no fault of one call: the steps say what it costs.
  const LayerTask task{reference,
                       test,
                       flattens ? one : pass.samples,
                       flattens ? 0 : pass.index,
                       outputs,
                       check_run.rule().for_inner_tensors(),
                       given,
                       !is_over_steps && fails_by_size(check_run.accumulator),
                       settings,
                       anchors};
  if (goes_by_graph(test)) return inspect_graph(task, may_saturate(*pass.test));
  LayerReport report = inspect_traces(task);
  if (may_saturate(*pass.test)) judge_saturation(report);
  return report;
}

// A dump does not say which tensors are outputs, so a match needs a partner for all of the shorter one.
CheckOutcome check_dumps(ComparisonRun& run, const SavedPass& pass, const CheckRun& check_run) {
  const Trace reference = trace_of_layers({pass.reference().outputs.at(0).tensors, pass.reference().dump});
  const Trace test = trace_of_layers({pass.test().outputs.at(0).tensors, pass.test().dump});
  run.nodes = report_on_saved_traces({reference, test, check_run.accumulator.pairing().pairs, check_run.rule()});
  run.comparison.layers = run.nodes.rows;
  std::vector<std::string> unpaired;
  std::set<std::string> partners;
  for (const Layer& layer : run.nodes.rows) {
    if (layer.noise_ratio && layer.status == to_string(LayerStatus::ok)) {
      partners.insert(layer.nodes.back());
    } else {
      unpaired.push_back(layer.node);
    }
  }
  if (!check_run.accumulator.failed_samples().empty()) return Failed{.is_listed = false};
  if (unpaired.empty() || partners.size() >= pass.reference().dump.size()) return Passed{.is_listed = false};
  const std::string reason = fmt::format(
      "The last tensors agree, but the reference has none that equals {}. Those may be results that it reaches in "
      "another way, or other outputs that are wrong.",
      quoted_list(unpaired));
  return Unanswered{reason, "Leave out what is no output, or compare the outputs alone.",
                    Check{.reason = reason, .precision = check_run.rule().precision}};
}

}  // namespace

std::vector<Pair> outputs_of_one_call(const SinglePass& pass) {
  const Tensors inputs = pass.samples.at(pass.index).tensors;
  const std::vector<std::string> theirs = pass.reference->output_names(inputs);
  return pair_outputs(theirs, pass.test->output_names(inputs), {}).pairs;
}

CheckOutcome failure_of(const std::vector<LayerFault>& faults, Check check) {
  constexpr size_t most_lines = 3;
  std::vector<std::string> lines;
  for (const LayerFault& fault : std::span(faults).first(std::min(faults.size(), most_lines)))
    lines.push_back(fault.culprit.nodes.back() + ": " + fault.summary);
  if (faults.size() > most_lines) lines.push_back(fmt::format("and {} more", faults.size() - most_lines));
  check.reason = join(lines, "\n");
  return Failed{check};
}

std::optional<Unanswered> why_unseen(const TraceSource& reference, const TraceSource& test) {
  if (reference.side.holds_state() && !reference.side.held)
    return Unanswered{"A reference that holds its state inside the runtime cannot be run on another side's tensors.",
                      "Give the original model as the reference."};
  if (test.side.graph && graph::has_randomness(*test.side.graph))
    return Unanswered{"The model draws random numbers.", "Export it with those as an input."};
  if (!test.side.graph && !test.gives_layers && test.side.backend->capabilities().trace_calls && !test.runs_its_calls)
    return Unanswered{"A PyTorch test side shows its calls, which are not the kernels that it runs below fp32.",
                      "Export it, and compare the export."};
  if (!goes_by_graph(test) && !test.can_trace()) return shows_nothing(test.side, "The test side");
  if (goes_by_graph(test) && same_model(reference.side, test.side))
    return test.side.can_cut() ? std::nullopt : std::optional(shows_nothing(test.side, "The test side"));
  if (reference.takes_substitutes() || (goes_by_graph(test) && reference.side.graph)) return std::nullopt;
  return Unanswered{"The reference cannot be run on the test side's tensors.",
                    "Give PyTorch, an ONNX model or an IR as the reference."};
}

bool goes_by_traces(const CheckRun& check_run) {
  const TraceSource reference = TraceSource::of(*check_run.reference);
  const TraceSource test = TraceSource::of(*check_run.test);
  if (!reference.can_trace() || !test.can_trace()) return false;
  const bool suits_cuts = reference.side.can_cut() || reference.side.backend->capabilities().trace_calls ||
                          same_model(reference.side, test.side);
  return !test.side.can_cut() || !suits_cuts;
}

std::string why_no_layers(const CheckRun& check_run) {
  const bool is_test = !TraceSource::of(*check_run.test).can_trace();
  const Unanswered why = shows_nothing((is_test ? check_run.test : check_run.reference)->side(),
                                       is_test ? "the test side" : "the reference");
  return why.reason + " " + why.advice;
}

CheckOutcome check_nodes(ComparisonRun& run, Pass& pass, const CheckRun& check_run, WeightsCheck& weights,
                         const Settings& settings) {
  if (const auto* saved = dynamic_cast<const SavedPass*>(&pass)) {
    if (!saved->test().dump.empty()) return check_dumps(run, *saved, check_run);
    return Unanswered{"Saved outputs show no layers.",
                      "Run both sides with `twinrun compare`, where one may be on another machine."};
  }
  if (const auto why = why_unseen(TraceSource::of(*check_run.reference), TraceSource::of(*check_run.test))) return *why;
  if (check_run.reference->info().settings.contains("torchscript"))
    return Unanswered{"TorchScript shows none of its calls.",
                      "Give the original as a .pt2 file, or as file.py:function."};
  report_progress(settings.progress, "Checking the nodes");
  Check check{.precision = check_run.rule().shown_precision()};
  std::string gap = "no call of the model could be looked into";
  std::string left_out;
  std::vector<std::string> samples;
  size_t layers = 0;
  size_t sound = 0;
  for (const SinglePass& single : pass.passes_to_trace(check_run)) {
    run.nodes = look_into(single, check_run, pass.kind() != PassKind::samples, weights.anchors_of(single), settings);
    for (const std::string& note : run.nodes.notes) run.add_note(note);
    add_readings(check, run.nodes);
    if (!run.nodes.faults.empty()) return failure_of(run.nodes.faults, check);
    if (samples.empty() || gap.empty()) gap = run.nodes.gap;
    left_out = single.left_out;
    samples.push_back(run.nodes.sample);
    layers += run.nodes.layers.size();
    sound += static_cast<size_t>(std::ranges::count(run.nodes.layers, false, &JudgedLayer::fails));
  }
  if (!gap.empty())
    return Unanswered{fmt::format("The layers prove nothing: {}.", gap),
                      fmt::format("`twinrun compare --layers` shows how each fares. {}", by_outputs)};
  if (!left_out.empty()) {
    Unanswered why{fmt::format("No layer is at fault as far as they were judged, but {}.", left_out),
                   "Give shorter prompts, fewer --steps, or more memory."};
    run.add_note(why.reason + " " + why.advice);
    return why;
  }
  check.reason = layers == 0
                     ? fmt::format("On {} the runtime gives exactly what the graph says.", join(samples, " and "))
                     : fmt::format("On {}, {} of {} are within their own rounding.", join(samples, " and "), sound,
                                   counted(layers, "layer"));
  return Passed{check};
}

}  // namespace twinrun
