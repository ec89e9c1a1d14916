#include "traces/trace_report.h"

#include <algorithm>
#include <future>
#include <set>

#include <fmt/format.h>

#include "core/text.h"
#include "traces/trace_effects.h"
#include "traces/trace_symptoms.h"

namespace twinrun {
namespace {

// A step that could not be split may hold half of a model.
constexpr size_t most_named_layers = 8;
constexpr size_t most_noted_steps = 3;

// The step's layers without the stand-in for an output, unless that is all that it has.
std::vector<size_t> real_layers(const LayerTrace& trace, std::vector<size_t> layers) {
  const auto is_idle = [&](size_t index) {
    return trace.layers()[index].is_output || (trace.has_wiring() && trace.layers()[index].reads.empty());
  };
  if (!std::ranges::all_of(layers, is_idle)) std::erase_if(layers, is_idle);
  return layers;
}

size_t count_weighted(const LayerTrace& trace, const std::vector<size_t>& layers) {
  return static_cast<size_t>(
      std::ranges::count_if(layers, [&](size_t index) { return trace.layers()[index].has_weights; }));
}

std::string place_of(const TracedLayer& layer) {
  if (!layer.source || layer.source->file.empty()) return layer.description;
  return fmt::format("{} at {}:{}", layer.description, fs::path(layer.source->file).filename().string(),
                     layer.source->line);
}

std::string summary_of(const FaultyStep& fault, const char* bound) {
  const TraceStep& step = *fault.step;
  if (fault.kind == StepFaultKind::overflowed)
    return "the biases of some channels did not fit an int32, since their weights' scales are tiny";
  if (fault.kind == StepFaultKind::clipping)
    return fmt::format("its range clips {} of the values, which costs {} of their size",
                       percent_text(fault.clipping.share), percent_text(fault.clipping.error));
  if (!std::isfinite(step.error)) return "its result has another shape, or NaN or infinity on one side only";
  if (!std::isfinite(step.ratio)) return "its integers differ";
  return fmt::format("its result is off by {}, which is {} x {}", percent_text(step.error / step.size),
                     ratio_text(step.ratio), bound);
}

// Turns the steps of an alignment into culprits and rows of layers.
class Reporter {
 public:
  Reporter(const AlignmentTask& task, const TraceAlignment& alignment, bool is_proved)
      : task_(task), test_(task.test), alignment_(alignment), reference_(alignment.reference), is_proved_(is_proved) {}

  TraceReport report(const std::vector<FaultyStep>& faults) const {
    TraceReport report{.layers = rows(faults), .is_proved = is_proved_, .runs = alignment_.runs};
    for (const FaultyStep& fault : faults) report.faults.push_back(fault_of(fault));
    std::set<size_t> checked;
    std::vector<const TraceStep*> inner;
    for (const TraceStep& step : alignment_.steps) {
      if (count_weighted(test_, step.layers) <= policy::most_layers_in_step)
        checked.insert(step.layers.begin(), step.layers.end());
      if (!step.is_output && step.size > 0) inner.push_back(&step);
    }
    report.steps = inner.size();
    report.sound_steps = static_cast<size_t>(std::ranges::count_if(inner, std::not_fn(&TraceStep::fails)));
    report.weighted_layers = static_cast<size_t>(std::ranges::count_if(test_.layers(), &TracedLayer::has_weights));
    report.checked_layers = count_weighted(test_, {checked.begin(), checked.end()});
    const auto cost_of = [](const TraceStep* step) {
      return std::hypot(step->error / step->size, step->clipped_error);
    };
    std::ranges::stable_sort(inner, std::greater(), cost_of);
    std::vector<std::string> costliest;
    for (const TraceStep* step : std::span(inner).first(std::min<size_t>(inner.size(), 3)))
      costliest.push_back(fmt::format("'{}' ({}{})", test_.layers()[step->layers.back()].name,
                                      percent_text(cost_of(step)),
                                      step->clipped_error * step->size > step->error ? ", by clipping" : ""));
    report.costliest = join(costliest, ", ");
    return report;
  }

 private:
  // Whether an earlier tensor of the test side already stands for the step's counterpart.
  bool is_extra(const TraceStep& step) const {
    return std::ranges::any_of(alignment_.steps.data(), &step, [&](const TraceStep& each) {
      return each.counterpart.reference == step.counterpart.reference && !each.fails();
    });
  }

  // Tensors are paired in any order of their axes. So a transposition that keeps the shape agrees with the reference
  // whether it is wanted or not, and shows only in the step after it.
  const TraceStep* transposition_before(const TraceStep& step) const {
    const auto found = std::ranges::find_if(alignment_.steps, [&](const TraceStep& each) {
      const TraceStep* before =
          std::ranges::count(step.starts, each.tensor) > 0 ? same_tensor_before(each, alignment_.steps) : nullptr;
      return before != nullptr && before->counterpart.how.axes != each.counterpart.how.axes &&
             std::ranges::is_sorted(before->counterpart.how.axes) &&
             test_.at(before->tensor).shape() == test_.at(each.tensor).shape() &&
             std::ranges::count(alignment_.steps, each.counterpart.how.axes,
                                [](const TraceStep& other) { return other.counterpart.how.axes; }) == 1;
    });
    return found == alignment_.steps.end() ? nullptr : &*found;
  }

  // Whether the step's tensor already stands, rightly, for an earlier one of the reference.
  bool is_lacking(const TraceStep& step) const {
    return std::ranges::any_of(alignment_.steps,
                               [&](const TraceStep& each) { return each.tensor == step.tensor && !each.fails(); });
  }

  LayerFault fault_of(const FaultyStep& fault) const {
    const TraceStep& step = *fault.step;
    std::vector<size_t> ours = real_layers(test_, step.layers);
    const std::vector<size_t> theirs = real_layers(reference_, step.reference_layers);
    const bool is_narrow = is_proved_ && count_weighted(test_, ours) <= policy::most_layers_in_step &&
                           ours.size() <= 2 * policy::counterpart_search_depth;
    const bool is_wrong = fault.kind == StepFaultKind::wrong;
    const StepSymptom symptom = is_wrong ? symptom_of(step, reference_) : StepSymptom{theirs.front()};
    const TracedLayer& blamed = reference_.layers()[is_narrow ? symptom.reference_layer : theirs.front()];
    LayerFault result{.culprit = {.noise_ratio = step.ratio, .source = blamed.source},
                      .has_weights = blamed.has_weights,
                      .effect = fault.effect,
                      .is_harmful = fault.is_harmful};
    result.summary = summary_of(fault, is_proved_ ? "its own rounding" : "the stated bound");
    std::vector<std::string> lines;
    if (is_wrong && is_lacking(step)) {
      result.summary = "the step after it is missing";
      lines.emplace_back("Its result is right, and the test side goes on without the reference's next step.");
    } else if (is_narrow) {
      lines.push_back(fmt::format("On the same inputs, {}. {}", result.summary, symptom.text));
      if (symptom.text.empty()) lines.back().pop_back();
    } else if (ours.size() > 1) {
      lines.push_back(
          fmt::format("This is the first layer after the last tensors that agree. None of the next {} could be paired, "
                      "so the fault may lie in those.",
                      ours.size() - 1));
      ours.resize(1);
    } else {
      lines.push_back(fmt::format("What it reads agrees, and {}.", result.summary));
    }
    if (const TraceStep* swap = is_wrong && is_narrow ? transposition_before(step) : nullptr) {
      ours.insert(ours.begin(), swap->layers.back());
      lines.push_back(fmt::format("It reads a tensor whose axes '{}' has swapped, and the reference's step does not.",
                                  test_.layers()[ours.front()].name));
    }
    if (is_proved_ && is_wrong && is_extra(step)) {
      lines.push_back(fmt::format("The tensor before it is the result of {}, which the reference does not change so.",
                                  place_of(reference_.layers()[theirs.back()])));
      result.culprit.source = reference_.layers()[theirs.back()].source;
    } else {
      std::vector<std::string> others;
      for (const size_t index : is_narrow ? theirs : std::vector<size_t>()) {
        if (&reference_.layers()[index] != &blamed && others.size() < most_named_layers)
          others.push_back(reference_.layers()[index].name);
      }
      lines.push_back(fmt::format("In the reference it is {}{}.", place_of(blamed),
                                  others.empty() ? "" : ", in one step with " + quoted_list(others)));
    }
    if (is_proved_) {
      result.culprit.output_noise_ratio = fault.output_ratio;
      lines.push_back(std::isfinite(fault.effect)
                          ? fmt::format("This alone moves an output by {}.", percent_text(fault.effect))
                          : "This alone breaks an output.");
    }
    for (const size_t index : std::span(ours).first(std::min(ours.size(), most_named_layers))) {
      result.culprit.nodes.push_back(test_.layers()[index].name);
      result.culprit.descriptions.push_back(test_.layers()[index].description);
    }
    result.culprit.detail = join(lines, "\n");
    return result;
  }

  std::vector<Layer> rows(const std::vector<FaultyStep>& faults) const {
    std::map<size_t, const TraceStep*> step_at;
    for (const TraceStep& step : alignment_.steps) step_at[test_.producer(step.tensor)] = &step;
    std::set<size_t> made;
    for (const FaultyStep& fault : faults) {
      const std::vector<size_t> layers = real_layers(test_, fault.step->layers);
      made.insert(is_proved_ && layers.size() <= most_named_layers ? layers.back() : layers.front());
    }
    std::set<size_t> affected = made;
    std::vector<Layer> rows;
    for (size_t index = 0; index < test_.layers().size(); ++index) {
      const TracedLayer& layer = test_.layers()[index];
      if (std::ranges::any_of(layer.reads,
                              [&](const std::string& read) { return affected.contains(test_.producer(read)); }))
        affected.insert(index);
      if (layer.is_output && !made.contains(index)) continue;
      Layer& row = rows.emplace_back(Layer{.node = layer.name,
                                           .description = layer.description,
                                           .tensor = layer.name,
                                           .max_abs_error = NAN,
                                           .relative_l2 = NAN});
      const TraceStep* step = step_at.contains(index) ? step_at.at(index) : nullptr;
      if (step != nullptr) add_figures(row, *step);
      // Without the wiring, a layer on another branch would seem to come after the fault.
      const bool agrees =
          step != nullptr &&
          (is_proved_ ? row.relative_l2 * step->size <=
                            step->limit * std::max(step->error, rounding_unit(Precision::fp32) * step->size)
                      : !step->fails());
      const bool differs = !is_proved_ && step != nullptr && step->fails() && !affected.contains(index);
      row.status = made.contains(index) || differs       ? "made"
                   : affected.contains(index) && !agrees ? "inherited"
                   : step == nullptr                     ? "no_counterpart"
                                                         : "ok";
    }
    return rows;
  }

  void add_figures(Layer& row, const TraceStep& step) const {
    (is_proved_ ? row.own_noise_ratio : row.noise_ratio) = step.ratio;
    if (const Tensor* expected = task_.reference.find(step.counterpart.reference);
        expected != nullptr && expected->shape() == step.got.shape()) {
      const Statistics found = statistics(*expected, step.got);
      row.max_abs_error = found.max_abs_error;
      row.relative_l2 = found.relative_l2();
    }
    const std::vector<size_t> theirs = real_layers(reference_, step.reference_layers);
    row.source = reference_.layers()[theirs.back()].source;
    for (const size_t index : std::span(theirs).last(std::min(theirs.size(), most_named_layers)))
      row.nodes.push_back(reference_.layers()[index].name);
  }

  const AlignmentTask& task_;
  const LayerTrace& test_;
  const TraceAlignment& alignment_;
  const LayerTrace& reference_;
  bool is_proved_;
};

TraceReport report_on(const TraceTask& task, Tracer& tracer, const LayerTrace& reference, const LayerTrace& test) {
  const AlignmentTask aligned{
      reference,         test, task.outputs, task.rule, same_model(task.reference.side(), task.test.side()),
      task.settings.seed};
  if (!tracer.takes_substitutes()) return report_on_saved_traces(aligned);
  const TraceAlignment alignment = align_by_substitution(aligned, tracer, task.inputs);
  const StepEffects effects = weigh_steps(alignment.steps, aligned, tracer, task.inputs, task.real_inputs);
  TraceReport report = Reporter(aligned, alignment, true).report(effects.faults);
  report.output_error = effects.output_error;
  for (const FaultyStep& each : effects.slight_overflows)
    report.overflowed.push_back(test.layers()[each.step->layers.back()].name);
  for (const FaultyStep& each : std::span(effects.lesser).first(std::min(effects.lesser.size(), most_noted_steps))) {
    report.lesser.push_back(fmt::format("'{}' ({})", test.layers()[real_layers(test, each.step->layers).back()].name,
                                        percent_text(each.effect)));
  }
  return report;
}

// The option with which the test side runs its layers as they are written.
std::optional<Option> plain_option(const Runner& test) {
  const Capabilities capabilities = test.side().backend->capabilities();
  if (!capabilities.trace_layers || test.side().graph) return std::nullopt;
  return capabilities.optimizer_levels.empty() ? capabilities.perturb_layers : capabilities.optimizer_levels.back();
}

}  // namespace

bool TraceReport::has_checked_most() const {
  return steps > 0 && static_cast<double>(checked_layers) >=
                          policy::least_checked_layer_share * static_cast<double>(weighted_layers);
}

TraceReport report_on_traces(const TraceTask& task) {
  const auto trace_test = [&](const std::vector<Option>& overrides) {
    return Tracer(task.test, overrides, false, task.settings).run(task.inputs);
  };
  auto test = std::async(std::launch::async, trace_test, std::vector<Option>());
  Tracer tracer(task.reference, {}, true, task.settings);
  const LayerTrace reference = tracer.run(task.inputs);
  TraceReport report = report_on(task, tracer, reference, test.get());
  const auto plain = plain_option(task.test);
  if (report.faults.empty() || !plain) return report;
  try {
    const TraceReport of_file = report_on(task, tracer, reference, trace_test({*plain}));
    report.runs += of_file.runs;
    for (LayerFault& fault : report.faults) {
      const std::vector<std::string>& nodes = fault.culprit.nodes;
      fault.is_kernel = std::ranges::none_of(of_file.faults, [&](const LayerFault& each) {
        return std::ranges::find_first_of(nodes, each.culprit.nodes) != nodes.end();
      });
      if (fault.is_kernel)
        fault.culprit.detail += "\nThe layer is right on the runtime's plain kernels, so the file is not at fault.";
    }
  } catch (const Error&) {
    return report;  // The plain kernels may lack an operator, and the faults are known without them.
  }
  return report;
}

TraceReport report_on_saved_traces(const AlignmentTask& task) {
  const TraceAlignment alignment = align_as_they_are(task);
  std::set<std::string> wrong;
  std::vector<FaultyStep> faults;
  const auto is_wrong_output = [](const TraceStep& step) { return step.is_output && step.fails(); };
  for (const TraceStep& step : alignment.steps) {
    if (!step.fails() || std::ranges::none_of(alignment.steps, is_wrong_output)) continue;
    // A step that starts from a wrong tensor, or shares a layer with a wrong step, has only inherited its error.
    const bool inherits = std::ranges::any_of(step.layers, [&](size_t index) {
      const TracedLayer& layer = task.test.layers()[index];
      const auto is_wrong = [&](const std::string& name) { return wrong.contains(name); };
      return std::ranges::any_of(layer.reads, is_wrong) || std::ranges::any_of(layer.results, is_wrong);
    });
    if (!inherits && (faults.empty() || task.test.has_wiring())) faults.push_back({&step});
    for (const size_t index : step.layers)
      wrong.insert(task.test.layers()[index].results.begin(), task.test.layers()[index].results.end());
  }
  return Reporter(task, alignment, false).report(faults);
}

}  // namespace twinrun
