#include "layers/report.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/text.h"
#include "layers/graph_trace.h"
#include "layers/layer_status.h"
#include "layers/symptoms.h"
#include "metrics/statistics.h"

namespace twinrun {
namespace {

// A layer that could not be split may hold half of a model.
constexpr size_t most_named_nodes = 8;
constexpr size_t most_noted_layers = 3;

// The layer's nodes without the stand-in for an output, unless that is all that it has.
std::vector<size_t> real_nodes(const Trace& trace, std::vector<size_t> nodes) {
  const auto is_idle = [&](size_t index) {
    return trace.nodes()[index].is_output || (trace.has_wiring() && trace.nodes()[index].reads.empty());
  };
  if (!std::ranges::all_of(nodes, is_idle)) std::erase_if(nodes, is_idle);
  return nodes;
}

std::string place_of(const TracedNode& node) { return place_text(node.description, node.source); }

std::string summary_of(const Suspect& fault, const char* bound) {
  const LayerPair& layer = *fault.layer;
  if (fault.kind == LayerFaultKind::overflowed_bias)
    return "the biases of some channels did not fit an int32, since their weights' scales are tiny";
  if (fault.kind == LayerFaultKind::wide_range)
    return fmt::format("its range reaches {:.3g} times as far as its values do, so its steps are coarse", fault.width);
  if (fault.kind == LayerFaultKind::clipping)
    return fmt::format("its range clips {} of the values that are not zero, which costs {} of their size",
                       percent_text(fault.clipping.share), percent_text(fault.clipping.error));
  if (!std::isfinite(layer.error)) return "its result has another shape, or NaN or infinity on one side only";
  if (!std::isfinite(layer.ratio)) return "its integers differ";
  return fmt::format("its result is off by {}, which is {} x {}", percent_text(layer.error / layer.size),
                     ratio_text(layer.ratio), bound);
}

// Turns the layers of an alignment into culprits and rows.
class Reporter {
 public:
  Reporter(const TracePair& task, const AlignedTraces& alignment, const ReportOptions& options, bool is_proved)
      : task_(task),
        test_(task.test),
        alignment_(alignment),
        reference_(alignment.reference),
        options_(options),
        is_proved_(is_proved) {}

  LayerReport report(const std::vector<Suspect>& faults) const {
    LayerReport report{.rows = rows(faults), .gap = gap(), .is_proved = is_proved_};
    for (const LayerPair& layer : alignment_.layers) {
      // An output that only repeats a paired tensor is no layer of its own.
      if (!layer.is_output || layer.nodes.size() > 1) report.layers.push_back(judged(layer));
    }
    for (const Suspect& fault : faults) report.faults.push_back(fault_of(fault));
    return report;
  }

  JudgedLayer judged(const LayerPair& layer) const {
    const bool repeats = same_tensor_before(layer, alignment_.layers) != nullptr;
    return {untraced_name(layer.tensor),
            untraced_name(layer.counterpart.reference),
            places_of(test_, layer.nodes),
            repeats ? graph::NodeSet() : places_of(reference_, layer.reference_nodes),
            layer.is_quantized,
            !task_.same_model,
            layer.ratio,
            layer.fails(),
            layer.nodes,
            layer.nodes.empty() ? layer.tensor : test_.nodes()[real_nodes(test_, layer.nodes).back()].name,
            layer.limit};
  }

  // As in "'a' (3%), 'b' (1%)".
  std::string with_effects(const std::vector<Suspect>& suspects) const {
    std::vector<std::string> names;
    for (const Suspect& each : std::span(suspects).first(std::min(suspects.size(), most_noted_layers))) {
      const bool clips = each.clipping.error * each.layer->size > each.layer->error;
      names.push_back(fmt::format("'{}' ({}{})", test_.nodes()[real_nodes(test_, each.layer->nodes).back()].name,
                                  percent_text(each.effect), clips ? ", by clipping" : ""));
    }
    return join(names, ", ");
  }

 private:
  std::string gap() const {
    if (std::ranges::none_of(alignment_.layers, &LayerPair::is_output)) return "the traces lack the outputs";
    size_t unchecked = 0;
    for (const LayerPair& layer : alignment_.layers) {
      const size_t weighted =
          std::max(count_weighted(test_, layer.nodes), count_weighted(reference_, layer.reference_nodes));
      // A class that stays the same says next to nothing of the nodes that chose it.
      if (weighted > (layer.got.dtype() == DType::float32 ? policy::most_weighted_nodes : 0)) unchecked += weighted;
    }
    if (unchecked == 0) return "";
    return fmt::format(
        "too few tensors have a counterpart on the other side, so {} with weights could not be judged alone",
        counted(unchecked, "node"));
  }

  void keep_for_replay(LayerFault& fault, const Suspect& suspect) const {
    const LayerPair& layer = *suspect.layer;
    const Tensor* result = find(test_.stored(), fault.layer.tensor);
    if (result == nullptr || result->shape() != layer.got.shape()) return;
    // These are copies, since a view would keep all the recorded tensors in memory.
    fault.result = copy(*result);
    fault.expected = copy(suspect.kind == LayerFaultKind::clipping || suspect.kind == LayerFaultKind::wide_range
                              ? task_.reference.at(layer.counterpart.reference)
                              : layer.expected);
    fault.allowed = layer.limit * layer.noise;
  }

  // Whether an earlier tensor of the test side already stands for the layer's counterpart.
  bool is_extra(const LayerPair& layer) const {
    return std::ranges::any_of(alignment_.layers.data(), &layer, [&](const LayerPair& each) {
      return each.counterpart.reference == layer.counterpart.reference && !each.fails();
    });
  }

  // Tensors are paired in any order of their axes. So a transposition that keeps the shape agrees with the reference
  // whether it is wanted or not, and shows only in the layer after it.
  const LayerPair* transposition_before(const LayerPair& layer) const {
    const auto found = std::ranges::find_if(alignment_.layers, [&](const LayerPair& each) {
      const LayerPair* before =
          std::ranges::count(layer.starts, each.tensor) > 0 ? same_tensor_before(each, alignment_.layers) : nullptr;
      return before != nullptr && before->counterpart.how.axes != each.counterpart.how.axes &&
             std::ranges::is_sorted(before->counterpart.how.axes) &&
             test_.at(before->tensor).shape() == test_.at(each.tensor).shape() &&
             std::ranges::count(alignment_.layers, each.counterpart.how.axes,
                                [](const LayerPair& other) { return other.counterpart.how.axes; }) == 1;
    });
    return found == alignment_.layers.end() ? nullptr : &*found;
  }

  // Whether the layer's tensor already stands, rightly, for an earlier one of the reference.
  bool is_lacking(const LayerPair& layer) const {
    return std::ranges::any_of(alignment_.layers,
                               [&](const LayerPair& each) { return each.tensor == layer.tensor && !each.fails(); });
  }

  LayerFault fault_of(const Suspect& fault) const {
    const LayerPair& layer = *fault.layer;
    std::vector<size_t> ours = real_nodes(test_, layer.nodes);
    const std::vector<size_t> theirs = real_nodes(reference_, layer.reference_nodes);
    const bool is_narrow = is_proved_ && count_weighted(test_, ours) <= policy::most_weighted_nodes &&
                           ours.size() <= 2 * policy::counterpart_search_depth;
    const bool is_wrong = fault.kind == LayerFaultKind::wrong;
    const bool names_weights = !task_.same_model && count_weighted(test_, ours) == 1;
    LayerSymptom symptom = is_wrong ? symptom_of(layer, reference_, names_weights) : LayerSymptom{theirs.front()};
    if (is_wrong && layer.inner_error > layer.limit)
      symptom.text =
          fmt::format("its node that should only quantize moves the values by {:.2g} steps", layer.inner_error);
    if (const std::string flaw = is_wrong && options_.flaw_of ? options_.flaw_of(layer) : ""; !flaw.empty())
      symptom.text = flaw;
    const TracedNode& blamed = reference_.nodes()[is_narrow ? symptom.reference_node : theirs.front()];
    LayerFault result{.kind = fault.kind,
                      .layer = judged(layer),
                      .culprit = {.noise_ratio = layer.ratio, .source = blamed.source},
                      .summary = summary_of(fault, is_proved_ ? "its own rounding" : "the stated bound"),
                      .effect = fault.effect,
                      .share = fault.share,
                      .has_symptom = !is_wrong || (is_narrow && !symptom.text.empty()),
                      .is_narrow = is_narrow,
                      .has_weights = blamed.has_weights,
                      .is_harmful = fault.is_harmful,
                      .may_be_correction = fault.may_be_correction};
    result.spans_weights = count_weighted(test_, ours) > 1;
    if (is_wrong && result.has_symptom) result.summary += ": " + symptom.text;
    keep_for_replay(result, fault);
    std::vector<std::string> lines;
    if (is_wrong && is_lacking(layer)) {
      result.summary = "the layer after it is missing";
      result.is_omission = true;
      lines.emplace_back("Its result is right, and the test side goes on without the reference's next layer.");
    } else if (is_narrow) {
      lines.push_back(fmt::format("On the same inputs, {}.", result.summary));
    } else if (ours.size() > 1) {
      lines.push_back(
          fmt::format("This is the first node after the last tensors that agree. None of the next {} could be paired, "
                      "so the fault may lie in those.",
                      ours.size() - 1));
      ours.resize(1);
    } else {
      lines.push_back(fmt::format("What it reads agrees, and {}.", result.summary));
    }
    if (const LayerPair* swap = is_wrong && is_narrow ? transposition_before(layer) : nullptr) {
      ours.insert(ours.begin(), swap->nodes.back());
      lines.push_back(fmt::format("It reads a tensor whose axes '{}' has swapped, and the reference's layer does not.",
                                  test_.nodes()[ours.front()].name));
    }
    if (is_proved_ && is_wrong && is_extra(layer)) {
      lines.push_back(fmt::format("The tensor before it is the result of {}, which the reference does not change so.",
                                  place_of(reference_.nodes()[theirs.back()])));
      result.culprit.source = reference_.nodes()[theirs.back()].source;
    } else if (!task_.same_model) {
      std::vector<std::string> others;
      for (const size_t index : is_narrow ? theirs : std::vector<size_t>()) {
        if (&reference_.nodes()[index] != &blamed && others.size() < most_named_nodes)
          others.push_back(reference_.nodes()[index].name);
      }
      lines.push_back(fmt::format("In the reference it is {}{}.", place_of(blamed),
                                  others.empty() ? "" : ", in one layer with " + quoted_list(others)));
    }
    if (is_proved_) {
      result.culprit.output_noise_ratio = fault.output_ratio;
      lines.push_back(effect_text(fault.effect));
    }
    for (const size_t index : std::span(ours).first(std::min(ours.size(), most_named_nodes))) {
      result.culprit.nodes.push_back(test_.nodes()[index].name);
      result.culprit.descriptions.push_back(test_.nodes()[index].description);
    }
    result.culprit.detail = join(lines, "\n");
    return result;
  }

  std::vector<Layer> rows(const std::vector<Suspect>& faults) const {
    std::map<size_t, const LayerPair*> layer_at;
    for (const LayerPair& layer : alignment_.layers) layer_at[test_.producer(layer.tensor)] = &layer;
    std::set<size_t> made;
    for (const Suspect& fault : faults) {
      const std::vector<size_t> nodes = real_nodes(test_, fault.layer->nodes);
      made.insert(is_proved_ && nodes.size() <= most_named_nodes ? nodes.back() : nodes.front());
    }
    std::set<size_t> affected = made;
    std::vector<Layer> rows;
    for (size_t index = 0; index < test_.nodes().size(); ++index) {
      const TracedNode& node = test_.nodes()[index];
      if (std::ranges::any_of(node.reads,
                              [&](const std::string& read) { return affected.contains(test_.producer(read)); }))
        affected.insert(index);
      if (node.is_output && !made.contains(index)) continue;
      Layer& row = rows.emplace_back(Layer{.node = node.name,
                                           .description = node.description,
                                           .tensor = node.name,
                                           .max_abs_error = NAN,
                                           .relative_l2 = NAN});
      const LayerPair* layer = layer_at.contains(index) ? layer_at.at(index) : nullptr;
      if (layer != nullptr) add_figures(row, *layer);
      // Without the wiring, a node on another branch would seem to come after the fault.
      const bool agrees =
          layer != nullptr &&
          (is_proved_ ? row.relative_l2 * layer->size <=
                            layer->limit * std::max(layer->error, rounding_unit(Precision::fp32) * layer->size)
                      : !layer->fails());
      const bool differs = !is_proved_ && layer != nullptr && layer->fails() && !affected.contains(index);
      row.status = to_string(made.contains(index) || differs       ? LayerStatus::made
                             : affected.contains(index) && !agrees ? LayerStatus::inherited
                             : layer == nullptr                    ? LayerStatus::no_counterpart
                                                                   : LayerStatus::ok);
    }
    return rows;
  }

  void add_figures(Layer& row, const LayerPair& layer) const {
    (is_proved_ ? row.own_noise_ratio : row.noise_ratio) = layer.ratio;
    if (const Tensor* expected = task_.reference.find(layer.counterpart.reference);
        expected != nullptr && expected->shape() == layer.got.shape()) {
      const Statistics found = statistics(*expected, layer.got);
      row.max_abs_error = found.max_abs_error;
      row.relative_l2 = found.relative_l2();
    }
    const std::vector<size_t> theirs = real_nodes(reference_, layer.reference_nodes);
    row.source = reference_.nodes()[theirs.back()].source;
    for (const size_t index : std::span(theirs).last(std::min(theirs.size(), most_named_nodes)))
      row.nodes.push_back(reference_.nodes()[index].name);
  }

  const TracePair& task_;
  const Trace& test_;
  const AlignedTraces& alignment_;
  const Trace& reference_;
  const ReportOptions& options_;
  bool is_proved_;
};

void add_notes(LayerReport& report, const Reporter& reporter, const Weighing& weighing, bool real_inputs) {
  const auto lesser = [&](LayerFaultKind kind) {
    std::vector<Suspect> found = weighing.lesser;
    std::erase_if(found, [&](const Suspect& each) { return each.kind != kind; });
    return reporter.with_effects(found);
  };
  const std::string whole = percent_text(report.output_error);
  if (const std::string names = lesser(LayerFaultKind::wrong); !names.empty()) {
    report.has_lesser = true;
    report.notes.push_back(fmt::format(
        "Some layers are off by more than their own rounding, but give the smaller part of the outputs' error of {}. "
        "Alone, each moves an output by: {}. A quantizer may change a layer on purpose, and a small fault looks the "
        "same.",
        whole, names));
  }
  if (const std::string names = lesser(LayerFaultKind::clipping); !names.empty())
    report.notes.push_back(
        fmt::format("Some ranges clip many values. Alone, each moves an output by: {}. {}", names,
                    real_inputs ? fmt::format("That is the smaller part of the outputs' error of {}.", whole)
                                : "Seeded inputs often leave a calibrated range. Give real ones with --inputs."));
  if (const std::string names = lesser(LayerFaultKind::overflowed_bias); !names.empty())
    report.notes.push_back(fmt::format(
        "In {}, the biases of channels with tiny weights did not fit an int32, and those channels are wrong. That is "
        "the smaller part of the outputs' error. Setting such weights to zero before quantizing avoids it.",
        names));
}

void add_calibration(LayerReport& report, const Reporter& reporter, std::vector<Suspect> ranges) {
  std::erase_if(ranges, [](const Suspect& each) {
    return each.kind != LayerFaultKind::wide_range && each.kind != LayerFaultKind::clipping;
  });
  const bool are_wide = !ranges.empty() && ranges.front().kind == LayerFaultKind::wide_range;
  if (!are_wide && ranges.size() < policy::fewest_places_of_one_fault) return;
  for (const Suspect& each : ranges) report.costs.push_back(reporter.judged(*each.layer));
  const std::string how =
      are_wide ? fmt::format("reach up to {:.3g} times as far as these samples' values, and the coarse steps",
                             std::ranges::max(ranges, {}, &Suspect::width).width)
               : "are too narrow for these samples' values, and what they clip";
  report.causes.push_back({CauseKind::calibration,
                           fmt::format("the calibrated ranges of {} {} cost the outputs most: {}",
                                       counted(ranges.size(), "tensor"), how, reporter.with_effects(ranges)),
                           "Calibrate again, on inputs that are prepared just as these are. No finer type is needed."});
}

// Names only the layers whose own rounding gives a real share of the error, and says what a run without them gives.
void add_lossy(LayerReport& report, const Reporter& reporter, EffectMeter& meter) {
  std::vector<Suspect> costs = meter.costs();
  for (const Suspect& cost : costs) report.costs.push_back(reporter.judged(*cost.layer));
  const double least = costs.empty() ? 0 : costs.front().effect / policy::symptom_fit_factor;
  std::erase_if(costs, [&](const Suspect& each) { return each.effect < least; });
  std::string advice =
      "Keeping some layers in a finer type may help, and so may ranges that are calibrated on inputs like these. For "
      "an "
      "ONNX model, twinrun quantize --max-drop finds the layers to keep.";
  for (size_t count = 1; count <= std::min(costs.size(), most_noted_layers); ++count) {
    const std::vector<Suspect> named(costs.begin(), costs.begin() + static_cast<ptrdiff_t>(count));
    const auto left = meter.error_without(named);
    if (!left || *left * policy::symptom_fit_factor > report.output_error || *left > policy::ruinous_relative_error)
      continue;
    costs = named;
    advice = fmt::format(
        "Leave {} in float, with what follows, or give values of different sizes a tensor and a range each. In a run "
        "that "
        "was float from there on, the error fell from {} to {}.",
        count == 1 ? "that tensor" : "those tensors", percent_text(report.output_error), percent_text(*left));
    break;
  }
  report.causes.push_back(
      {CauseKind::lossy,
       "no layer is at fault, and what rounding and clipping lose adds up. These cost the outputs most: " +
           reporter.with_effects(costs),
       advice});
}

}  // namespace

std::string place_text(const std::string& description, const std::optional<Source>& source) {
  if (!source || source->file.empty()) return description;
  return fmt::format("{} at {}:{}", description, fs::path(source->file).filename().string(), source->line);
}

std::string effect_text(double effect) {
  return std::isfinite(effect) ? fmt::format("This alone moves an output by {}.", percent_text(effect))
                               : "With this alone, the reference gives no finite outputs of the right shape.";
}

LayerReport report_on(const TracePair& traces, const AlignedTraces& aligned, EffectMeter& meter,
                      const ReportOptions& options) {
  const Reporter reporter(traces, aligned, options, true);
  Weighing weighing = meter.weigh(options.real_inputs);
  const bool asks_for_width = weighing.faults.empty() && options.real_inputs && options.peaks && !traces.same_model;
  const std::vector<Suspect> wide = asks_for_width ? meter.wide_ranges(options.peaks) : std::vector<Suspect>();
  std::ranges::copy_if(wide, std::back_inserter(weighing.faults), [&](const Suspect& each) {
    return each.share >= std::min(policy::least_fault_share, wide.front().share);
  });
  LayerReport report = reporter.report(weighing.faults);
  add_calibration(report, reporter, wide.empty() ? weighing.faults : wide);
  report.output_error = meter.output_error();
  report.has_idle = std::ranges::any_of(traces.test.nodes(), [&](const TracedNode& node) {
    const Tensor* read = node.has_weights && !node.reads.empty() ? traces.test.find(node.reads.front()) : nullptr;
    return read != nullptr && std::ranges::all_of(read->values<float>(), [](float value) { return value == 0; });
  });
  report.has_clipping = std::ranges::any_of(aligned.layers, &LayerPair::clips_much);
  add_notes(report, reporter, weighing, options.real_inputs);
  if (!report.faults.empty()) return report;
  if (weighing.unweighed > 0)
    report.gap =
        fmt::format("what {} that are off do to the outputs is not known", counted(weighing.unweighed, "layer"));
  const double least_share = traces.same_model ? policy::gross_kernel_fault_share : policy::least_fault_share;
  const auto is_off = [&](const Suspect& each) {
    return each.kind == LayerFaultKind::wrong && each.share >= least_share;
  };
  if (std::ranges::any_of(weighing.lesser, is_off))
    report.gap = "some layers are off by more than their own rounding, though none gives most of the outputs' error";
  if (options.failed_outputs == nullptr || !report.gap.empty() || report.has_lesser ||
      meter.error_of(*options.failed_outputs) > policy::lossy_error_margin * report.output_error)
    return report;
  add_lossy(report, reporter, meter);
  return report;
}

LayerReport report_on_saved_traces(const TracePair& task) {
  const AlignedTraces alignment = align_as_they_are(task);
  std::set<std::string> wrong;
  std::vector<Suspect> faults;
  const auto is_wrong_output = [](const LayerPair& layer) { return layer.is_output && layer.fails(); };
  for (const LayerPair& layer : alignment.layers) {
    if (!layer.fails() || std::ranges::none_of(alignment.layers, is_wrong_output)) continue;
    // A layer that starts from a wrong tensor, or shares a node with a wrong layer, has only inherited its error.
    const bool inherits = std::ranges::any_of(layer.nodes, [&](size_t index) {
      const TracedNode& node = task.test.nodes()[index];
      const auto is_wrong = [&](const std::string& name) { return wrong.contains(name); };
      return std::ranges::any_of(node.reads, is_wrong) || std::ranges::any_of(node.results, is_wrong);
    });
    if (!inherits && (faults.empty() || task.test.has_wiring())) faults.push_back({&layer});
    for (const size_t index : layer.nodes)
      wrong.insert(task.test.nodes()[index].results.begin(), task.test.nodes()[index].results.end());
  }
  LayerReport report = Reporter(task, alignment, {}, false).report(faults);
  report.gap = "the reference cannot be run on the test side's tensors, as PyTorch, an ONNX model and an IR can";
  return report;
}

}  // namespace twinrun
