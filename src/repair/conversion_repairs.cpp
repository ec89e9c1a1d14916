#include "repair/conversion_repairs.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/rounding.h"
#include "core/text.h"
#include "diagnosis/locate/linear_map.h"
#include "execution/tensor_recorder.h"
#include "graph/cut.h"
#include "graph/describe.h"
#include "graph/editing/requantize.h"
#include "graph/editing/rewrites.h"
#include "graph/operators.h"
#include "layers/onnx/flaws.h"
#include "metrics/statistics.h"
#include "repair/restoring.h"

namespace twinrun::repair {
namespace {

// Ranges are measured on at most this many samples.
constexpr size_t most_range_samples = 64;
// A few samples do not show the largest values that will come. A new range is this much wider than theirs, which costs
// a third of a bit.
constexpr double range_headroom = 1.25;
// A model in which one value has left the range of fp16 keeps a tensor in that type only this many times inside it.
constexpr double fp16_headroom = 4;
// Around the overflow itself, values are often squares or sums of them, which grow with the square of the inputs.
constexpr double overflow_headroom = fp16_headroom * fp16_headroom;
// A masked score is within this share of the lowest number of its type.
constexpr double masked_share = 0.99;
// More layers than this in float would be another conversion, which is the job of quantize.
constexpr size_t most_lossy_layers = 8;

struct Interval {
  double low = 0;
  double high = 0;
  bool has_tiny = false;  // Many of its values are, or would soon be, too small for fp16.
};

bool has_tiny_values(const Tensor& tensor) {
  const auto count = std::ranges::count_if(to_doubles(tensor), [&](double value) {
    // In fp16, a zero may be all that is left of one.
    return (value != 0 || tensor.dtype() == DType::float16) &&
           std::abs(value) < smallest_normal(Precision::fp16) * fp16_headroom;
  });
  return static_cast<double>(count) >= policy::least_underflowed_share * static_cast<double>(tensor.size());
}

// An infinity counts as a value.
std::map<std::string, Interval> intervals_of(const ModelOnBackend& side, const std::vector<std::string>& tensors,
                                             const Samples& samples) {
  TensorRecorder recorder(side);
  const std::set<std::string> wanted(tensors.begin(), tensors.end());
  std::map<std::string, Interval> intervals;
  for (size_t i = 0; i < std::min(samples.size(), most_range_samples); ++i) {
    for (const auto& [name, value] : recorder.run(samples.at(i).tensors)) {
      if (!wanted.contains(name)) continue;
      const Statistics own = statistics(value, value);
      Interval& interval = intervals[name];
      interval = {std::min(interval.low, own.reference_min),
                  own.nonfinite_equal > 0 ? INFINITY : std::max(interval.high, own.reference_max),
                  interval.has_tiny || has_tiny_values(value)};
    }
  }
  return intervals;
}

// The node that quantized the layer's result, or the values that it dequantizes.
std::optional<size_t> quantizer_in(const graph::Model& model, const JudgedLayer& layer) {
  const auto quantizer = graph::quantizer_of(model, layer.tensor);
  return quantizer && graph::quantization_written_by(model, *quantizer) ? quantizer : std::nullopt;
}

std::string parameters_text(const graph::Quantization& parameters) {
  return fmt::format("the scale {:.6g} and the zero point {}", parameters.scale, parameters.zero_point);
}

// Where a DequantizeLinear of the layer contradicts its quantizer, one of the two gets the other's parameters.
std::optional<Change> reconcile_pair(graph::Draft& draft, const JudgedLayer& layer, bool trusts_quantizer) {
  const graph::Model& model = draft.model();
  for (const size_t index : layer.nodes) {
    const graph::Node& reader = draft.node(index);
    const auto read = graph::quantization_read_by(model, index, reader.inputs.at(0));
    const auto writer = read ? graph::quantizer_of(model, reader.inputs[0]) : std::nullopt;
    const auto written = writer ? graph::quantization_written_by(model, *writer) : std::nullopt;
    if (!written || (written->scale == read->scale && written->zero_point == read->zero_point)) continue;
    const graph::Quantization& right = trusts_quantizer ? *written : *read;
    draft.name_after(reader.name);
    if (!graph::set_quantization(draft, *writer, right)) continue;
    const std::string& other = draft.node(*writer).name;
    return Change{RepairKind::requantize,
                  fmt::format("Gave '{}' {}, which '{}' has.", trusts_quantizer ? reader.name : other,
                              parameters_text(right), trusts_quantizer ? other : reader.name)};
  }
  return std::nullopt;
}

std::optional<Change> give_range(graph::Draft& draft, const LayerReport& check, const JudgedLayer& layer,
                                 const Interval& values) {
  const auto quantizer = quantizer_in(draft.model(), layer);
  const graph::Model& original = check.reference.onnx();
  const auto [low, high, has_tiny] = values;
  if (!quantizer || !std::isfinite(high - low) || high == low) return std::nullopt;
  // The range may stand for a Clip that the converter removed.
  const auto producer = original.producer(layer.counterpart);
  const double headroom = producer && original.nodes()[*producer].op == "Clip" ? 1 : range_headroom;
  const graph::Quantization present = *graph::quantization_written_by(draft.model(), *quantizer);
  const graph::Quantization wanted = graph::covering(present, low * headroom, high * headroom);
  draft.name_after(draft.node(*quantizer).name);
  if (!graph::set_quantization(draft, *quantizer, wanted)) return std::nullopt;
  return Change{
      RepairKind::range,
      fmt::format("Gave '{}' the range {:.3g} to {:.3g}, from the original's values. It was {:.3g} to {:.3g}.",
                  layer.counterpart, wanted.lowest(), wanted.highest(), present.lowest(), present.highest())};
}

std::optional<Change> measure_range(graph::Draft& draft, const LayerReport& check, const JudgedLayer& layer,
                                    const Samples& samples) {
  if (!quantizer_in(draft.model(), layer)) return std::nullopt;
  return give_range(
      draft, check, layer,
      intervals_of(check.trusted.with_model_of(check.reference), {layer.counterpart}, samples)[layer.counterpart]);
}

// Gives each node of a layer the operator, the attributes and the constants of the original's node in its place.
class LayerRestorer {
 public:
  LayerRestorer(graph::Draft& draft, const LayerReport& check, const LayerFault& fault)
      : draft_(draft), reference_(check.reference), original_(check.reference.onnx()), fault_(fault) {}

  std::optional<Change> run() {
    const auto layers = [](const graph::Model& model, graph::NodeSet nodes, bool wanted) {
      std::erase_if(nodes, [&](size_t index) {
        return graph::applies_weights(model, index) != wanted || (!wanted && only_converts(model.nodes()[index]));
      });
      return nodes;
    };
    for (const bool are_layers : {true, false}) {
      const graph::NodeSet ours = layers(draft_.model(), fault_.layer.nodes, are_layers);
      graph::NodeSet theirs = layers(original_, fault_.layer.reference_nodes, are_layers);
      if (theirs.size() > ours.size()) std::erase_if(theirs, [&](size_t index) { return was_folded(index); });
      for (size_t i = 0; ours.size() == theirs.size() && i < ours.size(); ++i) {
        draft_.name_after(draft_.node(ours[i]).name);
        restore_operator(ours[i], theirs[i]);
        are_layers ? restore_weights(ours[i], theirs[i]) : restore_constants(ours[i], theirs[i]);
      }
    }
    if (clauses_.empty()) return std::nullopt;
    return Change{kind_, fmt::format("Gave {}.", join(clauses_, ", and "))};
  }

 private:
  static bool only_converts(const graph::Node& node) {
    return node.op == "Cast" || node.op == "Identity" || node.op.ends_with("uantizeLinear");
  }

  // Converters fold these into the layer before them, or into the range of its result.
  bool was_folded(size_t theirs) const {
    const std::string& op = original_.nodes()[theirs].op;
    return (op == "Relu" || op == "Clip" || op == "BatchNormalization") &&
           std::ranges::none_of(fault_.layer.nodes, [&](size_t ours) { return draft_.node(ours).op == op; });
  }

  void note(size_t node, const std::string& what) {
    clauses_.push_back(fmt::format("'{}' the original's {}", draft_.node(node).name, what));
  }

  void restore_operator(size_t ours, size_t theirs) {
    const graph::Node& node = draft_.node(ours);
    const graph::Node& right = original_.nodes()[theirs];
    if (graph::uses_quantization(node)) return;
    if (node.op != right.op) {
      if (node.inputs.size() != right.inputs.size()) return;
      draft_.copy_operator(ours, original_, theirs);
      return note(ours, fmt::format("operator, {} in place of {}", right.op, node.op));
    }
    auto present = graph::effective_attributes(draft_.model(), ours);
    auto wanted = graph::effective_attributes(original_, theirs);
    for (const auto& entry : present) wanted.try_emplace(entry.first, "absent");
    std::vector<std::string> differences;
    for (const auto& [name, value] : wanted) {
      if (present[name] != value) differences.push_back(fmt::format("{} ({})", name, value));
    }
    if (differences.empty()) return;
    draft_.copy_operator(ours, original_, theirs);
    note(ours, join(differences, " and "));
  }

  void restore_constants(size_t ours, size_t theirs) {
    const graph::Node& node = draft_.node(ours);
    const graph::Node& right = original_.nodes()[theirs];
    for (size_t i = 0; node.op == right.op && i < std::min(node.inputs.size(), right.inputs.size()); ++i) {
      const auto value =
          draft_.model().is_constant(node.inputs[i]) ? constant_value(reference_, right.inputs[i]) : std::nullopt;
      if (value && graph::restore_constant(draft_, {ours, i}, *value))
        note(ours, fmt::format("constant '{}'", right.inputs[i]));
    }
  }

  void restore_weights(size_t ours, size_t theirs) {
    const graph::Node& right = original_.nodes()[theirs];
    auto weights = constant_value(reference_, right.inputs.at(1));
    auto bias = right.inputs.size() > 2 ? constant_value(reference_, right.inputs[2]) : std::nullopt;
    if (!weights) return;
    if (right.attributes.contains("transB") && right.attributes.at("transB") != "0")
      weights = transpose(*weights, {1, 0});
    // A transB that was wrong has just been restored, and the stored weights may well be right.
    const auto flag = [](const graph::Node& node) {
      return node.attributes.contains("transB") && node.attributes.at("transB") != "0";
    };
    if (draft_.node(ours).op == right.op && flag(draft_.node(ours)) != flag(right)) return;
    graph::NodeSet folded = fault_.layer.reference_nodes;
    std::erase_if(folded, [&](size_t index) { return !was_folded(index); });
    if (const auto map = right.op == "Conv" ? linear_map(reference_, theirs, folded) : std::nullopt;
        map && map->nodes.size() > 1) {
      weights = map->weight;
      bias = from_doubles(DType::float32, {std::ssize(map->bias)}, map->bias);
    }
    const std::vector<std::string> changed = graph::restore_layer(draft_, ours, *weights, bias);
    if (changed.empty()) return;
    if (fault_.layer.is_quantized) kind_ = RepairKind::requantize;
    note(ours, join(changed, " and ") + (fault_.layer.is_quantized ? ", quantized anew" : ""));
  }

  graph::Draft& draft_;
  const ModelOnBackend& reference_;
  const graph::Model& original_;
  const LayerFault& fault_;
  RepairKind kind_ = RepairKind::restore;
  std::vector<std::string> clauses_;
};

// The float tensors from which `tensor` can be computed as the original does. Of those that stand for its own
// counterpart the first is taken, which is not rounded yet, and of others the last, which their layers have finished.
graph::Renames float_tensors_before(const LayerReport& check, const std::string& tensor,
                                    const std::string& counterpart) {
  const graph::Model& model = check.test.onnx();
  const graph::Model& original = check.reference.onnx();
  graph::Renames agreed;
  for (size_t i = 0; i < model.inputs().size() && model.inputs().size() == original.inputs().size(); ++i) {
    const std::string& name = model.inputs()[i].name;
    agreed[std::ranges::count(original.inputs(), name, &Port::name) > 0 ? name : original.inputs()[i].name] = name;
  }
  const graph::NodeSet before = graph::boundary_between(model, {}, {tensor}).nodes;
  for (const JudgedLayer& layer : check.layers) {
    if (!layer.is_conversion || layer.nodes.empty() || layer.tensor == tensor ||
        !std::ranges::binary_search(before, layer.nodes.back()) ||
        !is_float(model.port(layer.tensor).dtype.value_or(DType::float32)))
      continue;
    if (layer.counterpart != counterpart || !agreed.contains(counterpart)) agreed[layer.counterpart] = layer.tensor;
  }
  return agreed;
}

std::optional<Change> put_back(graph::Draft& draft, const LayerReport& check, const LayerFault& fault) {
  const graph::Model& original = check.reference.onnx();
  const auto lacking = lacking_activation(original, draft.model(), fault.layer);
  if (!lacking) return std::nullopt;
  const graph::Node& theirs = original.nodes()[*lacking];
  // Where the activation is all that the reference's layer has, the test model's tensor stands for its input.
  const bool is_whole_layer = fault.layer.reference_nodes.size() == 1;
  graph::Renames agreed = float_tensors_before(check, fault.layer.tensor, fault.layer.counterpart);
  if (is_whole_layer) agreed.try_emplace(theirs.inputs.at(0), fault.layer.tensor);
  if (!agreed.contains(theirs.inputs.at(0))) return std::nullopt;
  const std::string& input = agreed.at(theirs.inputs[0]);
  const std::string result = draft.copy_from(original, theirs.outputs.at(0), {{theirs.inputs[0], input}});
  for (const size_t index : input == fault.layer.tensor ? draft.model().consumers(input) : fault.layer.nodes) {
    for (size_t place = 0; place < draft.node(index).inputs.size(); ++place) {
      if (draft.node(index).inputs[place] == input) draft.set_input({index, place}, result);
    }
  }
  return Change{RepairKind::restore, fmt::format("Put back the original's {} '{}'.", theirs.op, theirs.name)};
}

// Returns false if that would take other layers than the layer's own with it, as among integer operators, where no
// float tensor is near.
bool put_in_float(graph::Draft& draft, const LayerReport& check, const std::string& tensor,
                  const std::string& counterpart) {
  const graph::Model& model = draft.model();
  std::vector<std::string> results = {tensor};
  if (!is_float(model.port(tensor).dtype.value_or(DType::float32))) {
    results.clear();
    for (const size_t reader : model.consumers(tensor)) {
      if (draft.node(reader).op != "DequantizeLinear") return false;
      results.push_back(draft.node(reader).outputs.at(0));
    }
  }
  const graph::Model& original = check.reference.onnx();
  const auto count_layers = [](const graph::Model& graph, const graph::NodeSet& nodes) {
    return std::ranges::count_if(nodes, [&](size_t index) { return graph::applies_weights(graph, index); });
  };
  ptrdiff_t most_layers = 1;
  for (const JudgedLayer& layer : check.layers) {
    if (layer.tensor == tensor) most_layers = std::max(most_layers, count_layers(model, layer.nodes));
  }
  return !results.empty() && std::ranges::all_of(results, [&](const std::string& result) {
    const auto taken =
        restore(draft, original, {result, counterpart, float_tensors_before(check, result, counterpart)});
    return taken && count_layers(original, *taken) <= most_layers;
  });
}

// Where the original's values are too small for fp16, one layer in float would only hand them on to the next. So all
// from the last tensors that fit to the first that does again are computed in float.
std::optional<Change> bridge_tiny_values(graph::Draft& draft, const LayerReport& check, const JudgedLayer& layer,
                                         const Samples& samples) {
  if (draft.model().port(layer.tensor).dtype != DType::float16) return std::nullopt;
  std::vector<std::string> counterparts;
  for (const JudgedLayer& each : check.layers) counterparts.push_back(each.counterpart);
  auto intervals = intervals_of(check.trusted.with_model_of(check.reference), counterparts, samples);
  if (!intervals[layer.counterpart].has_tiny) return std::nullopt;
  const std::set<std::string> later = graph::computed_from(draft.model(), layer.tensor);
  const auto end = std::ranges::find_if(check.layers, [&](const JudgedLayer& each) {
    return each.is_conversion && later.contains(each.tensor) && !intervals[each.counterpart].has_tiny;
  });
  if (end == check.layers.end()) return std::nullopt;
  graph::Renames agreed = float_tensors_before(check, end->tensor, end->counterpart);
  std::erase_if(agreed, [&](const auto& entry) { return intervals[entry.first].has_tiny; });
  const auto taken = restore(draft, check.reference.onnx(), {end->tensor, end->counterpart, agreed});
  if (!taken) return std::nullopt;
  return Change{RepairKind::full_precision,
                fmt::format("Computed {} in float, as the original does. Their values are too small for fp16.",
                            nodes_text(check.reference.onnx(), *taken))};
}

// Adds the readers of each result that could not go back to fp16. Once all that leaves the set fits, it adds the other
// nodes whose results come near the limit, since the next samples would overflow there.
graph::NodeSet with_nodes_near_the_limit(const graph::Model& model, const graph::NodeSet& nodes,
                                         const std::map<std::string, Interval>& intervals, bool is_underflow) {
  std::set<size_t> grown(nodes.begin(), nodes.end());
  std::set<size_t> others;
  const auto is_infinite = [&](const std::string& name) {
    return intervals.contains(name) && std::isinf(intervals.at(name).high);
  };
  for (const auto& [name, interval] : intervals) {
    const auto producer = model.producer(name);
    if (!producer || model.port(name).dtype != DType::float16 || model.is_constant(name)) continue;
    const double peak = std::max(-interval.low, interval.high);
    if (std::ranges::binary_search(nodes, *producer)) {
      if (peak > largest_fp16 / overflow_headroom || (is_underflow && interval.has_tiny))
        grown.insert(model.consumers(name).begin(), model.consumers(name).end());
      continue;
    }
    // An attention mask is the type's lowest number on purpose. An infinity is a fault of its own, or is meant too.
    const bool is_mask = interval.low < -largest_fp16 * masked_share && interval.high < largest_fp16 / fp16_headroom;
    if (peak > largest_fp16 / fp16_headroom && !is_mask && !is_infinite(name)) others.insert(*producer);
  }
  if (grown.size() == nodes.size() && !is_underflow) grown.merge(others);
  return {grown.begin(), grown.end()};
}

}  // namespace

Candidates conversion_repairs(const LayerReport& check, const LayerFault& fault, const Samples& samples) {
  const JudgedLayer& layer = fault.layer;
  Candidates candidates;
  if (fault.kind == LayerFaultKind::wrong) {
    candidates = {[&](graph::Draft& draft) { return bridge_tiny_values(draft, check, layer, samples); },
                  [&](graph::Draft& draft) { return reconcile_pair(draft, layer, true); },
                  [&](graph::Draft& draft) { return reconcile_pair(draft, layer, false); },
                  [&](graph::Draft& draft) { return put_back(draft, check, fault); },
                  [&](graph::Draft& draft) { return LayerRestorer(draft, check, fault).run(); }};
  }
  candidates.emplace_back([&](graph::Draft& draft) { return measure_range(draft, check, layer, samples); });
  candidates.emplace_back([&](graph::Draft& draft) -> std::optional<Change> {
    if (!put_in_float(draft, check, layer.tensor, layer.counterpart)) return std::nullopt;
    return Change{RepairKind::full_precision,
                  fmt::format("Computed '{}' in float, as the original does, in place of {}.", layer.counterpart,
                              nodes_text(draft.model(), layer.nodes))};
  });
  return candidates;
}

Candidate overflow_repair(const LayerReport& check, const LayerFault& fault, const Samples& samples) {
  return [&](graph::Draft& draft) -> std::optional<Change> {
    const graph::Model& model = draft.model();
    graph::NodeSet nodes = fault.layer.nodes;
    for (size_t known = 0; std::exchange(known, nodes.size()) < nodes.size();) {
      graph::Draft trial(model);
      graph::widen(trial, nodes, DType::float16, DType::float32);
      const auto intervals = intervals_of(check.trusted.with(trial.finish()), graph::inner_tensors(model), samples);
      nodes = with_nodes_near_the_limit(model, nodes, intervals, fault.is_underflow);
    }
    graph::widen(draft, nodes, DType::float16, DType::float32);
    return Change{RepairKind::full_precision,
                  fmt::format("Put {} in fp32. Their values leave the range of fp16, or come near that.",
                              nodes_text(model, nodes))};
  };
}

Candidate recalibration(const LayerReport& check, const Samples& samples) {
  return [&](graph::Draft& draft) -> std::optional<Change> {
    if (!check.reference.graph) return std::nullopt;
    std::vector<std::string> counterparts;
    for (const JudgedLayer& layer : check.costs) counterparts.push_back(layer.counterpart);
    auto intervals = intervals_of(check.trusted.with_model_of(check.reference), counterparts, samples);
    std::vector<std::string> changed;
    for (const JudgedLayer& layer : check.costs) {
      if (give_range(draft, check, layer, intervals[layer.counterpart])) changed.push_back(layer.counterpart);
    }
    if (changed.empty()) return std::nullopt;
    return Change{RepairKind::range,
                  fmt::format("Gave {} new ranges, from the original's values.", quoted_list(changed))};
  };
}

Candidates lossy_repairs(const LayerReport& check, const Samples& samples) {
  Candidates candidates;
  if (!check.reference.graph) return candidates;
  // What clipping costs, a wider range cures with no layer in float.
  if (!check.costs.empty() && !samples.seeded) {
    candidates.emplace_back(
        [&](graph::Draft& draft) { return measure_range(draft, check, check.costs.front(), samples); });
  }
  for (size_t count = 1; count <= std::min(check.costs.size(), most_lossy_layers); ++count) {
    candidates.emplace_back([&check, count](graph::Draft& draft) -> std::optional<Change> {
      std::vector<std::string> names;
      for (const JudgedLayer& cost : std::span(check.costs).first(count)) {
        if (std::ranges::count(names, cost.counterpart) > 0) continue;
        if (!put_in_float(draft, check, cost.tensor, cost.counterpart)) return std::nullopt;
        names.push_back(cost.counterpart);
      }
      return Change{RepairKind::full_precision,
                    fmt::format("Kept {} in float, where rounding cost the outputs most.", quoted_list(names))};
    });
  }
  return candidates;
}

}  // namespace twinrun::repair
