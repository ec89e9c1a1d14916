#include "comparison/nodes_check.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "comparison/layers_check.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "execution/tensor_recorder.h"
#include "graph/facts.h"
#include "graph/weight_variants.h"

namespace twinrun {
namespace {

bool may_saturate(const std::string& cpu) { return cpu.find("avx2") != cpu.npos && cpu.find("vnni") == cpu.npos; }

// The reference's own back end, if that runs a graph as it is written and can measure its noise.
ModelOnBackend on_trusted_runtime(const ModelOnBackend& reference, const ModelOnBackend& side,
                                  const Settings& settings) {
  const Capabilities capabilities = reference.backend->capabilities();
  const bool is_trusted = capabilities.follows_graph && capabilities.perturbation == Perturbation::graph_operator;
  return is_trusted ? reference.with_model_of(side) : on_plain_runtime(side, settings);
}

// A quantized model may keep its other layers in fp16, so float steps are allowed at least that.
Precision float_precision_of(const Precisions& precisions) {
  Precision coarsest = Precision::fp16;
  for (const OwnPrecision& own : {precisions.reference, precisions.test})
    coarsest = std::max({coarsest, own.floats, is_integer(own.weights) ? coarsest : own.weights});
  return coarsest;
}

std::string reason_of(const Error& error) {
  constexpr size_t most_bytes = 300;
  return first_line(error.what(), most_bytes);
}

ProvedCause saturation_cause(const std::string& proof, const std::string& node) {
  return {CauseKind::int8_saturation,
          "this CPU has no VNNI, so sums of uint8 times int8 saturate at 16 bits: with the same weights stored as "
          "uint8, " +
              proof,
          "Quantize with 7-bit weights (reduce_range, or twinrun quantize --weight-bits 7) or with uint8 weights, or "
          "run on a CPU with VNNI. ONNX Runtime also has the session setting session.x64quantprecision=1.",
          {},
          node};
}

ProvedCause lossy_cause(const std::vector<StepCost>& costs) {
  constexpr size_t most_named = 3;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(costs.size(), most_named); ++i)
    names.push_back(fmt::format("'{}' ({})", costs[i].counterpart, percent_text(costs[i].effect)));
  return {CauseKind::lossy,
          "every node of the file is right within its own rounding and range, and their errors add up. These tensors "
          "cost the "
          "outputs most: " +
              join(names, ", "),
          "Keep them in a finer type, or give values of different sizes a tensor and a range each. twinrun quantize "
          "--max-drop finds the layers to keep."};
}

class NodesChecker {
 public:
  NodesChecker(const CheckRun& check_run, const Precisions& precisions, const Samples& samples,
               const Settings& settings)
      : check_run_(check_run),
        rule_(check_run.accumulator.rule()),
        precisions_(precisions),
        samples_(samples),
        sample_(samples.at(check_run.accumulator.worst_index())),
        settings_(settings),
        result_{.reference = check_run.reference->side(), .test = check_run.test->side()} {}

  NodesCheck run() {
    result_.precision = float_precision_of(precisions_);
    result_.trusted = on_trusted_runtime(result_.reference, result_.test, settings_);
    // Otherwise this CPU's fault would be laid on the file.
    if (may_saturate(this_machine().cpu))
      result_.trusted = result_.trusted.with(graph::with_unsigned_weights(result_.test.onnx(), false));
    const bool converts = !precisions_.same_model && has_float_original();
    auto original = std::async(converts ? std::launch::async : std::launch::deferred, [&] {
      return record_trace(on_trusted_runtime(result_.reference, result_.reference, settings_), sample_.tensors);
    });
    const Trace trace = record_trace(result_.trusted, sample_.tensors);
    add_overflows(trace);
    const double conversion_error = converts ? add_conversion(original.get(), trace) : 0;
    // A runtime that cannot run the steps must not cost what is known of the conversion.
    try {
      add_kernels(trace, conversion_error);
    } catch (const Error& error) {
      is_judged_ = is_judged_ && !precisions_.same_model;
      result_.notes.push_back("The test side's kernels could not be checked one by one: " + reason_of(error));
    }
    conclude();
    return std::move(result_);
  }

 private:
  const graph::Model& model() const { return result_.test.onnx(); }
  const std::string& node_of(const GraphStep& step) const { return model().nodes()[step.nodes.back()].name; }

  double relative_error(const Tensor& expected, const Tensor& got) const {
    const Padding padding(sample_.tensors, false);
    return statistics(padding.removed_from(expected), padding.removed_from(got)).relative_l2();
  }

  bool has_float_original() {
    const OwnPrecision& own = precisions_.reference;
    if (result_.reference.graph && !own.quantized && !is_integer(own.weights)) return true;
    is_judged_ = false;
    result_.notes.emplace_back(
        "The conversion was judged by the outputs alone, which hide many faults below fp32. Checking its nodes needs a "
        "float ONNX model as the reference.");
    return false;
  }

  std::vector<Pair> output_pairs() const {
    return pair_outputs(names_of(result_.reference.onnx().outputs()), names_of(model().outputs()), rule_.criteria)
        .pairs;
  }

  // The test model's outputs that the user has not left out.
  std::vector<std::string> judged_outputs() const {
    std::vector<std::string> names = names_of(model().outputs());
    const std::vector<Pair>& pairs = check_run_.accumulator.pairing().pairs;
    std::vector<std::string> paired = names;
    std::erase_if(paired, [&](const std::string& name) { return std::ranges::count(pairs, name, &Pair::test) == 0; });
    return paired.empty() ? names : paired;
  }

  // A kernel may read a layer whose scales contradict each other in its own way. The fault is still the file's. And
  // after an overflow, a step reads other values when it runs alone than the CPU had kept for it.
  bool is_blamed(const GraphStep& step) const {
    return std::ranges::any_of(result_.faults, [&](const NodeFault& fault) {
      return std::ranges::find_first_of(step.nodes, fault.step.nodes) != step.nodes.end() ||
             (fault.kind == NodeFaultKind::overflow &&
              graph::computed_from(model(), fault.step.tensor).contains(step.tensor));
    });
  }

  void add(NodeFindings findings) {
    std::ranges::move(findings.faults, std::back_inserter(result_.faults));
    std::ranges::move(findings.notes, std::back_inserter(result_.notes));
    for (const GraphStep& step : findings.steps)
      result_.steps.push_back({.tensor = step.tensor,
                               .counterpart = step.counterpart,
                               .nodes = step.nodes,
                               .is_quantized = step.is_quantized,
                               .is_conversion = step.is_conversion,
                               .size = step.size,
                               .error = step.error,
                               .noise = step.noise,
                               .peak_error = step.peak_error,
                               .peak_noise = step.peak_noise,
                               .summed_error = step.summed_error,
                               .summed_noise = step.summed_noise,
                               .scale_error = step.scale_error});
    is_judged_ = is_judged_ && findings.is_judged;
  }

  std::vector<NodeFault> overflows_on_other_samples() {
    TensorRecorder recorder(result_.trusted);
    const size_t count = std::min(samples_.size(), policy::most_overflow_samples);
    for (size_t index = 0; index < count; ++index) {
      if (index == check_run_.accumulator.worst_index()) continue;
      const Sample sample = samples_.at(index);
      auto faults = find_hidden_overflows(Trace(result_.trusted, recorder.run(sample.tensors)), judged_outputs());
      for (NodeFault& fault : faults) fault.detail += fmt::format(", on {}", sample.name);
      if (!faults.empty()) return faults;
    }
    if (count < samples_.size())
      result_.notes.push_back(fmt::format("Overflows in fp16 were looked for on the first {} samples only.", count));
    return {};
  }

  void add_overflows(const Trace& trace) {
    const auto is_half = [](const NamedTensor& each) { return each.tensor.dtype() == DType::float16; };
    if (std::ranges::none_of(trace.values(), is_half)) return;
    std::vector<NodeFault> faults = find_hidden_overflows(trace, judged_outputs());
    if (faults.empty() && samples_.size() > 1) faults = overflows_on_other_samples();
    if (faults.empty()) return;
    const std::string& node = node_of(faults.front().step);
    result_.causes.push_back(
        {CauseKind::overflow,
         fmt::format("at {}, {}. A CPU runtime keeps them in fp32 between nodes, but a GPU does not", node,
                     faults.front().detail),
         overflow_advice(trace.model(), faults.front().step.nodes.back()),
         {},
         node});
    add({.faults = std::move(faults)});
  }

  // The largest relative error of the test model's outputs against the original's.
  double error_of(const Tensors& outputs) const {
    double error = 0;
    for (const auto& [name, expected] : original_outputs_) {
      const Tensor* got = find(outputs, name);
      if (got != nullptr && got->shape() == expected.shape()) error = std::max(error, relative_error(expected, *got));
    }
    return error;
  }

  // What the test side really gives, by the test model's names.
  Tensors configured_outputs() const {
    const Tensors given = check_run_.test->run(sample_.tensors);
    Tensors outputs;
    for (const std::string& name : judged_outputs()) {
      // A program may leave its outputs unnamed, and then gives them in the model's order.
      const auto place =
          static_cast<size_t>(std::ranges::find(model().outputs(), name, &Port::name) - model().outputs().begin());
      const Tensor* value = find(given, name) != nullptr ? find(given, name)
                            : place < given.size()       ? &given[place].tensor
                                                         : nullptr;
      if (value != nullptr) outputs.push_back({name, copy(*value)});
    }
    return outputs;
  }

  // Whether the outputs mismatch, and by no more than the test model does on the trusted runtime.
  bool fails_by_conversion(double conversion_error) const {
    const double most = policy::lossy_error_margin * conversion_error;
    const std::vector<FailedSample>& failures = check_run_.accumulator.failed_samples();
    if (failures.empty()) return check_run_.accumulator.is_ruined() && error_of(configured_outputs()) <= most;
    return std::ranges::all_of(failures.front().failed, [&](const std::string& name) {
      return std::isfinite(failures.front().ratio) && !rule_.tolerance_for(name) &&
             relative_error(at(failures.front().reference, name), at(failures.front().test, name)) <= most;
    });
  }

  // Saturation can be slight in every layer, and still add up to outputs that mismatch.
  bool is_cured_by_unsigned_weights(const Tensors& outputs, double conversion_error) const {
    if (check_run_.accumulator.failed_samples().empty() && !check_run_.accumulator.is_ruined()) return false;
    if (error_of(outputs) <= policy::lossy_error_margin * conversion_error) return false;
    Runner cured(result_.test.with(graph::with_unsigned_weights(model(), true)));
    return error_of(cured.run(sample_.tensors)) <= policy::cured_saturation_margin * conversion_error;
  }

  // Returns the largest relative error that the conversion gives an output.
  double add_conversion(const Trace& original, const Trace& trace) {
    const std::vector<Pair> pairs = output_pairs();
    NodeFindings findings = check_conversion(original, trace, pairs, result_.precision, !samples_.seeded, settings_);
    std::vector<std::string> outputs;
    for (const Pair& pair : pairs) {
      outputs.push_back(pair.reference);
      original_outputs_.push_back({pair.test, original.at(pair.reference)});
    }
    const double error = error_of(trace.values());
    if (findings.is_complete && findings.faults.empty() && result_.faults.empty() &&
        std::ranges::none_of(findings.steps, &GraphStep::fails) && fails_by_conversion(error)) {
      result_.costs = costliest_steps(original, findings.steps, outputs);
      result_.causes.push_back(lossy_cause(result_.costs));
    }
    add(std::move(findings));
    return error;
  }

  void add_kernels(const Trace& trace, double conversion_error) {
    if (!result_.test.can_cut()) {
      is_judged_ = is_judged_ && !precisions_.same_model;
      result_.notes.emplace_back(
          "The test side cannot run parts of a model, so its kernels were not checked one by one.");
      return;
    }
    const Tensors outputs = configured_outputs();
    if (std::ranges::all_of(outputs,
                            [&](const NamedTensor& each) { return identical(each.tensor, trace.at(each.name)); }))
      return;
    // Both runtimes read the same 4-bit weights, so those allow a kernel nothing.
    const Precision precision = std::max({result_.precision, std::min(rule_.precision, Precision::int8),
                                          rule_.criteria.precision.value_or(Precision::fp16)});
    const auto check_on = [&](const ModelOnBackend& runtime) {
      NodeFindings found = check_kernels(trace, runtime, outputs, conversion_error, precision, settings_);
      std::erase_if(found.faults, [&](const NodeFault& fault) { return is_blamed(fault.step); });
      return found;
    };
    NodeFindings findings = check_on(result_.test);
    if (precisions_.test.quantized && cpu_may_saturate(*check_run_.test)) {
      if (findings.faults.empty()) {
        if (result_.faults.empty() && is_cured_by_unsigned_weights(outputs, conversion_error))
          result_.causes.push_back(saturation_cause("the runtime adds nothing to the error of the conversion", ""));
      } else if (check_on(result_.test.with(graph::with_unsigned_weights(model(), true))).faults.empty()) {
        result_.causes.push_back(saturation_cause("every node is right", node_of(findings.faults.front().step)));
      }
    }
    add(std::move(findings));
  }

  void conclude() {
    Check& check =
        result_.check.emplace(Check{.name = to_string(CheckKind::nodes), .precision = rule_.shown_precision()});
    std::vector<std::string> lines;
    lines.reserve(result_.faults.size());
    for (const NodeFault& fault : result_.faults)
      lines.push_back(fmt::format("{}: {}", node_of(fault.step), fault.detail));
    if (!lines.empty()) {
      check.verdict = Verdict::mismatch;
      check.reason = first_faults_text(lines);
      return;
    }
    const auto sound = static_cast<size_t>(std::ranges::count_if(result_.steps, std::not_fn(&GraphStep::fails)));
    check.reason = result_.steps.empty()
                       ? fmt::format("On {} the runtime gives exactly what the graph says.", sample_.name)
                       : fmt::format("On {}, {} of {} are within their own rounding.", sample_.name, sound,
                                     counted(result_.steps.size(), "step"));
    if (!is_judged_) result_.check.reset();
  }

  const CheckRun& check_run_;
  const MatchRule& rule_;
  const Precisions& precisions_;
  const Samples& samples_;
  Sample sample_;
  const Settings& settings_;
  NodesCheck result_;
  bool is_judged_ = true;     // If not, too little was checked to call the nodes sound.
  Tensors original_outputs_;  // By the test model's names.
};

}  // namespace

bool cpu_may_saturate(const Runner& runner) {
  const auto& settings = runner.info().settings;
  return may_saturate(settings.contains("host.cpu") ? settings.at("host.cpu") : this_machine().cpu);
}

std::string first_faults_text(std::vector<std::string> lines) {
  constexpr size_t most_lines = 3;
  if (const size_t count = lines.size(); count > most_lines) {
    lines.resize(most_lines);
    lines.push_back(fmt::format("and {} more", count - most_lines));
  }
  return join(lines, "\n");
}

std::string unchecked_nodes_note(const std::string& why) {
  return "The nodes could not be checked, and the outputs alone hide many faults below fp32: " + why;
}

NodesCheck check_nodes(const CheckRun& check_run, const Precisions& precisions, const Samples& samples,
                       const Settings& settings) {
  const MatchRule& rule = check_run.accumulator.rule();
  // A tolerance for the whole model replaces all that rounding is used for.
  if (rule.shown_precision() <= Precision::fp32 || rule.tolerance_for("") || check_run.error ||
      check_run.accumulator.is_empty())
    return {};
  const auto unchecked = [](const std::string& why) { return NodesCheck{.notes = {unchecked_nodes_note(why)}}; };
  const auto& model = check_run.test->side().graph;
  const Runner& test = *check_run.test;
  // A PyTorch test side shows its calls, which are not the kernels that it runs below fp32.
  if (!model && !test.gives_layers() && test.side().backend->capabilities().trace_calls)
    return unchecked("the test model is not ONNX.");
  if (model && graph::has_randomness(*model)) return unchecked("the model draws random numbers.");
  report_progress(settings.progress, "Checking the nodes");
  try {
    if (!model || (test.gives_layers() && !test.side().can_cut()))
      return check_layers(check_run, precisions, samples, settings);
    return NodesChecker(check_run, precisions, samples, settings).run();
  } catch (const Error& error) {
    return unchecked(reason_of(error));
  }
}

}  // namespace twinrun
