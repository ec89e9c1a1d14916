#include "nodes/faults.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/rounding.h"
#include "core/text.h"
#include "graph/quantized.h"
#include "metrics/statistics.h"
#include "nodes/effects.h"
#include "nodes/rescaled_layers.h"
#include "nodes/symptoms.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr const char* matters_little =
    "That is little beside the error of the whole model, so it does not decide the verdict.";

std::string size_text(const GraphStep& step) {
  if (step.got.shape() != step.expected.shape())
    return fmt::format("its result is {}, and the reference's is {}", shape_text(step.got.shape()),
                       shape_text(step.expected.shape()));
  if (std::isinf(step.error)) return "its result has NaN or infinity where the reference has none, or the reverse";
  return fmt::format("its result is off by {}, which is {} x what its own {} explains",
                     percent_text(step.error / step.size), ratio_text(step.ratio()),
                     step.is_quantized ? "quantization" : "rounding");
}

// Turns the steps that are off into faults, if what they do reaches the outputs.
class FaultFinder {
 public:
  // `observed` are the test side's outputs, by the reference's names.
  FaultFinder(const StepTask& task, const Counterparts& counterparts, const StepResults& results,
              const Tensors& observed, double least_error = 0)
      : task_(task),
        counterparts_(counterparts),
        results_(results),
        outputs_(names_of(observed)),
        whole_errors_(output_errors(task.reference, observed)) {
    for (double& error : whole_errors_) error = std::max(error, least_error);
  }

  void add_wrong_steps(NodeFindings& findings) const {
    const NodeFaultKind kind = task_.is_conversion ? NodeFaultKind::conversion : NodeFaultKind::kernel;
    std::vector<NodeFault> suspects;
    std::vector<Tensors> changed;
    const auto is_suspect = [&](const GraphStep& step) { return step.fails() && !follows_overflow(step); };
    for (const GraphStep* step : worst_steps(is_suspect, &GraphStep::ratio))
      suspects.push_back(measure(kind, *step, task_.is_conversion ? step->got : step->result, changed));
    if (suspects.empty()) return;
    const double largest_share = std::ranges::max_element(suspects, {}, &NodeFault::share)->share;
    const double joint_share = share_of(output_errors(task_.reference, superposed(task_.reference, changed)));
    const bool matter = std::max(largest_share, joint_share) >= policy::main_fault_share;
    // Where many small faults matter only together, the largest of them are named.
    const double least_share = std::min(policy::least_fault_share, matter ? largest_share / 2 : 1);
    const bool has_possible = std::ranges::any_of(suspects, [](const NodeFault& suspect) {
      return suspect.share >= policy::main_fault_share && suspect.share <= policy::impossible_fault_share;
    });
    for (NodeFault& suspect : suspects) {
      const std::string symptom = symptom_of(task_.test.model(), suspect.step);
      suspect.has_symptom = !symptom.empty();
      suspect.detail = size_text(suspect.step) + (symptom.empty() ? "" : ": " + symptom);
      const bool is_gross = !(suspect.step.ratio() < policy::gross_step_error_in_limits * suspect.step.limit());
      if (suspect.share < least_share || (has_possible && suspect.share > policy::impossible_fault_share)) continue;
      if ((is_gross && (task_.is_conversion || suspect.share >= policy::gross_kernel_fault_share)) || matter) {
        findings.faults.push_back(std::move(suspect));
      } else {
        note(findings, suspect, matters_little);
      }
    }
  }

  void add_clipping_steps(NodeFindings& findings, bool real_inputs) const {
    const auto is_suspect = [](const GraphStep& step) { return step.clips_much() && !step.fails(); };
    for (const GraphStep* step : worst_steps(is_suspect, &GraphStep::clipped_error)) {
      std::vector<Tensors> changed;
      NodeFault suspect = measure(NodeFaultKind::clipping, *step, step->expected, changed);
      const Tensor& values = task_.reference.at(step->counterpart);
      suspect.has_symptom = true;
      suspect.step.expected = values;
      suspect.step.error = std::sqrt(statistics(values, step->got).error_squares);
      suspect.detail =
          fmt::format("its range clips {} of the values that are not zero, and the largest is {:.3g} where {:.3g} fits",
                      percent_text(step->clipped_share), statistics(values, values).reference_peak(),
                      statistics(step->expected, step->expected).reference_peak());
      if (suspect.share < (real_inputs ? policy::least_fault_share : policy::main_fault_share)) continue;
      if (!real_inputs) {
        note(findings, suspect, "Seeded inputs often leave a calibrated range. Give real ones with --inputs.");
      } else if (suspect.share < policy::main_fault_share && step->clipped_error < policy::gross_clipped_error) {
        note(findings, suspect, matters_little);
      } else {
        findings.faults.push_back(std::move(suspect));
      }
    }
  }

 private:
  // A value that overflowed in one step overflows again when the next one is given it.
  bool follows_overflow(const GraphStep& step) const {
    const auto overflowed = [&](const std::string& read) {
      const auto earlier = std::ranges::find(results_.steps, read, &GraphStep::tensor);
      return earlier != results_.steps.end() && std::isinf(earlier->error) &&
             statistics(earlier->expected, earlier->expected).reference_peak() > largest_fp16;
    };
    return std::isinf(step.error) && std::ranges::any_of(step.nodes, [&](size_t node) {
             return std::ranges::any_of(task_.test.model().nodes()[node].reads, overflowed);
           });
  }

  // Measuring an effect costs a run of the model, so only the worst few are taken.
  std::vector<const GraphStep*> worst_steps(const std::function<bool(const GraphStep&)>& is_suspect,
                                            const std::function<double(const GraphStep&)>& badness) const {
    std::vector<const GraphStep*> found;
    for (const GraphStep& step : results_.steps) {
      if (is_suspect(step) && step.layers <= policy::most_layers_in_step) found.push_back(&step);
    }
    std::ranges::stable_sort(found, std::greater(), [&](const GraphStep* step) { return badness(*step); });
    found.resize(std::min(found.size(), policy::most_measured_steps));
    return found;
  }

  // The largest part of an output's whole error that these errors of the outputs make up.
  double share_of(const std::vector<double>& effects) const {
    double share = 0;
    for (size_t i = 0; i < effects.size(); ++i) {
      if (effects[i] > 0 && whole_errors_[i] > 0)
        share = std::max(share, std::isinf(effects[i]) ? 1 : effects[i] / whole_errors_[i]);
    }
    return share;
  }

  // Appends the outputs that `value` alone gives to `changed`.
  NodeFault measure(NodeFaultKind kind, const GraphStep& step, const Tensor& value,
                    std::vector<Tensors>& changed) const {
    NodeFault fault{.kind = kind, .step = step};
    std::vector<double> effects(outputs_.size(), INFINITY);
    if (auto outputs = outputs_with(task_.reference, step.counterpart, value, outputs_))
      effects = output_errors(task_.reference, changed.emplace_back(std::move(*outputs)));
    for (const double effect : effects) fault.effect = std::max(fault.effect, effect);
    fault.share = share_of(effects);
    std::set<std::string> given;
    for (const std::string& input : graph::boundary_between(task_.test.model(), fed_but(step), {step.tensor}).inputs) {
      fault.inputs.push_back({input, at(results_.fed, input)});
      if (counterparts_.contains(input)) given.insert(counterparts_.at(input));
    }
    if (!given.contains(step.counterpart))
      fault.reference_nodes = nodes_behind(task_.reference.model(), step.counterpart,
                                           [&](const std::string& read) { return given.contains(read); });
    if (kind == NodeFaultKind::conversion) fault.lacking = lacking_activation(fault);
    return fault;
  }

  // Quantizers fold a Relu or a Clip into the range before it, and some then make that range symmetric.
  std::optional<size_t> lacking_activation(const NodeFault& fault) const {
    if (fault.reference_nodes.empty()) return std::nullopt;
    const std::string& op = task_.reference.model().nodes()[fault.reference_nodes.front()].op;
    const auto count_in = [&](const graph::Model& model, const graph::NodeSet& nodes) {
      return std::ranges::count_if(nodes, [&](size_t index) { return model.nodes()[index].op == op; });
    };
    const bool is_lacking =
        (op == "Relu" || op == "Clip") && fault.reference_nodes.size() > 1 &&
        count_in(task_.test.model(), fault.step.nodes) < count_in(task_.reference.model(), fault.reference_nodes) &&
        task_.test.model().nodes()[fault.step.nodes.front()].op != op;
    return is_lacking ? std::optional(fault.reference_nodes.front()) : std::nullopt;
  }

  std::vector<std::string> fed_but(const GraphStep& step) const {
    std::vector<std::string> names = names_of(results_.fed);
    std::erase(names, step.tensor);
    return names;
  }

  void note(NodeFindings& findings, const NodeFault& suspect, std::string_view why) const {
    findings.notes.push_back(
        fmt::format("At {}, {}. {}", task_.test.model().nodes()[suspect.step.nodes.back()].name, suspect.detail, why));
  }

  const StepTask& task_;
  const Counterparts& counterparts_;
  const StepResults& results_;
  std::vector<std::string> outputs_;
  std::vector<double> whole_errors_;
};

size_t count_layers(const std::vector<GraphStep>& steps, const graph::Model& model,
                    const std::function<bool(const GraphStep&)>& counts) {
  std::set<size_t> layers;
  for (const GraphStep& step : steps) {
    if (counts(step))
      std::ranges::copy_if(step.nodes, std::inserter(layers, layers.end()),
                           [&](size_t node) { return graph::applies_weights(model, node); });
  }
  return layers.size();
}

void note_coverage(NodeFindings& findings, const graph::Model& model, const std::vector<GraphStep>& steps) {
  const auto is_too_long = [](const GraphStep& step) { return step.layers > policy::most_layers_in_step; };
  // Retraining changes weights in no simple way. A wrong scale in every layer does.
  const auto is_unexplained = [&](const GraphStep& step) {
    const bool is_scaled =
        step.scale_error > 0 && step.error <= std::hypot(step.scale_error, step.limit() * step.noise);
    return is_too_long(step) || (step.fails() && step.layers > 0 && !is_scaled && symptom_of(model, step).empty());
  };
  const size_t all = count_layers(steps, model, [](const GraphStep&) { return true; });
  const size_t together = count_layers(steps, model, is_too_long);
  const size_t differing = count_layers(steps, model, is_unexplained);
  const bool is_retrained = differing >= policy::fewest_retrained_layers &&
                            static_cast<double>(differing) > policy::retrained_layer_share * static_cast<double>(all);
  findings.is_judged = !is_retrained;
  findings.is_complete = findings.is_complete && !is_retrained && together == 0;
  if (is_retrained) {
    findings.notes.push_back(
        fmt::format("The nodes could not be checked: {} of the {} layers do not compute what the reference's do, as "
                    "when the weights were retrained. Compare with the float model that has the same weights.",
                    differing, all));
  } else if (together > 0) {
    findings.notes.push_back(fmt::format(
        "{} of the {} layers could not be checked alone, as no tensor between them is also in the reference.", together,
        all));
  }
}

Counterparts paired_ports(const Trace& reference, const Trace& test, const std::vector<Pair>& outputs) {
  Counterparts known;
  const auto add = [&](const std::string& ours, const std::string& theirs) {
    if (test.at(ours).shape() == reference.at(theirs).shape()) known[ours] = theirs;
  };
  const std::vector<std::string> ours = names_of(test.model().inputs());
  const std::vector<std::string> theirs = names_of(reference.model().inputs());
  for (size_t i = 0; i < ours.size(); ++i) {
    if (std::ranges::count(theirs, ours[i]) > 0) {
      add(ours[i], ours[i]);
    } else if (ours.size() == theirs.size()) {
      add(ours[i], theirs[i]);
    }
  }
  for (const Pair& pair : outputs) {
    if (test.is_real(pair.test) && is_float(reference.at(pair.reference).dtype())) add(pair.test, pair.reference);
  }
  return known;
}

// An integer output such as an ArgMax's seldom moves, so a fault's effect is measured on the scores behind it.
Tensors observed_outputs(const Trace& test, const Counterparts& counterparts, const std::vector<std::string>& outputs) {
  Tensors observed;
  const auto is_judged = [&](const std::string& name) { return counterparts.contains(name) && test.is_real(name); };
  const auto add = [&](const std::string& name) {
    if (is_judged(name) && find(observed, counterparts.at(name)) == nullptr)
      observed.push_back({counterparts.at(name), test.as_real(name, test.at(name))});
  };
  for (const std::string& output : outputs) {
    add(output);
    if (is_judged(output)) continue;
    for (const size_t node : nodes_behind(test.model(), output, is_judged))
      std::ranges::for_each(test.model().nodes()[node].reads, add);
  }
  return observed;
}

void sort_by_effect(std::vector<NodeFault>& faults) {
  std::ranges::stable_sort(faults, std::greater(), &NodeFault::share);
}

}  // namespace

NodeFindings check_conversion(const Trace& reference, const Trace& test, const std::vector<Pair>& outputs,
                              Precision precision, bool real_inputs, const Settings& settings) {
  const StepTask task{reference, test, test.side(), precision, true, settings};
  const Counterparts known = paired_ports(reference, test, outputs);
  Counterparts counterparts = find_counterparts(reference, test, known);
  StepResults results = run_steps(task, counterparts);
  // The error of earlier layers can make the wrong tensor look closest. The steps' own results are free of it.
  const auto is_doubtful = [](const GraphStep& step) { return step.fails() || step.layers > 1; };
  for (int round = 1; round < policy::most_alignment_rounds && std::ranges::any_of(results.steps, is_doubtful);
       ++round) {
    Tensors values = results.fed;
    std::ranges::copy(results.values, std::back_inserter(values));
    Counterparts better = find_counterparts(reference, Trace(test.side(), values), known);
    if (better == counterparts) break;
    counterparts = std::move(better);
    results = run_steps(task, counterparts);
  }
  merge_rescaled_layers(task, counterparts, results);

  NodeFindings findings{.is_complete = !results.skipped_any};
  note_coverage(findings, test.model(), results.steps);
  if (findings.is_judged) {
    std::vector<std::string> names;
    for (const Pair& pair : outputs) names.push_back(pair.test);
    const FaultFinder finder(task, counterparts, results, observed_outputs(test, counterparts, names));
    finder.add_wrong_steps(findings);
    finder.add_clipping_steps(findings, real_inputs);
    sort_by_effect(findings.faults);
  }
  findings.steps = std::move(results.steps);
  return findings;
}

NodeFindings check_kernels(const Trace& trusted, const ModelOnBackend& runtime, const Tensors& outputs,
                           double conversion_error, Precision precision, const Settings& settings) {
  const StepTask task{trusted, trusted, runtime, precision, false, settings};
  const Counterparts counterparts = own_counterparts(trusted);
  StepResults results = run_steps(task, counterparts);
  NodeFindings findings;
  FaultFinder(task, counterparts, results, outputs, conversion_error).add_wrong_steps(findings);
  sort_by_effect(findings.faults);
  findings.steps = std::move(results.steps);
  return findings;
}

std::vector<StepCost> costliest_steps(const Trace& reference, std::vector<GraphStep> steps,
                                      const std::vector<std::string>& outputs) {
  const auto local_cost = [](const GraphStep& step) {
    return step.size > 0 ? std::hypot(step.error / step.size, step.clipped_error) : 0;
  };
  std::ranges::stable_sort(steps, std::greater(), local_cost);
  steps.resize(std::min(steps.size(), policy::most_measured_steps));
  std::vector<StepCost> costs;
  for (const GraphStep& step : steps)
    costs.push_back(
        {step.tensor, step.counterpart, std::ranges::max(effects_of(reference, step.counterpart, step.got, outputs))});
  std::ranges::stable_sort(costs, std::greater(), &StepCost::effect);
  return costs;
}

}  // namespace twinrun
