#include "nodes/counterparts.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/arrays.h"
#include "core/rounding.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "graph/operators.h"
#include "graph/quantized.h"
#include "metrics/statistics.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// Evenly spaced elements, which are enough to tell which of a few tensors is the closest.
Tensor sampled(const Tensor& tensor) {
  std::vector<double> values;
  for (size_t i = 0; i < tensor.size(); i += (tensor.size() / policy::counterpart_sample_size) | 1)
    values.push_back(item(tensor, i));
  return from_doubles(DType::float32, {std::ssize(values)}, values);
}

// 0 for equal tensors, and about 1 for unrelated ones.
double distance_between(const Tensor& a, const Tensor& b) {
  const Statistics found = statistics(a, b);
  return found.error_squares == 0 ? 0 : std::sqrt(found.error_squares / (found.reference_squares + found.test_squares));
}

// The node changes only how its input is stored.
bool only_converts(const graph::Node& node) {
  return node.op == "QuantizeLinear" || node.op == "DequantizeLinear" || node.op == "Cast" || node.op == "Identity";
}

bool all_readers_are(const graph::Model& model, const std::string& tensor, std::string_view op) {
  return !model.is_output(tensor) &&
         std::ranges::all_of(model.consumers(tensor), [&](size_t reader) { return model.nodes()[reader].op == op; });
}

class CounterpartSearch {
 public:
  CounterpartSearch(const Trace& reference, const Trace& test, const Counterparts& known)
      : reference_(reference), test_(test), known_(known), shapes_(graph::shape_tensors(test.model())) {
    for (const Port& input : test.model().inputs()) {
      if (known.contains(input.name)) accept(input.name, {known.at(input.name)});
    }
  }

  Counterparts run() {
    for (const size_t index : graph::live_nodes(test_.model())) {
      const graph::Node& node = test_.model().nodes()[index];
      std::set<std::string> origins;
      for (const std::string& read : node.reads) {
        if (!shapes_.contains(read)) origins.insert(origins_[read].begin(), origins_[read].end());
      }
      for (const std::string& output : node.outputs) {
        origins_[output] = origins;
        if (only_converts(node) && is_at_origin(node.inputs.at(0))) converted_.insert(output);
        if (const auto match = match_of(index, output, origins)) accept(output, *match);
      }
    }
    return found_;
  }

 private:
  struct Match {
    std::string name;
    double distance = 0;
    bool is_same_step = false;  // The graphs alone suggest it, however far apart the values are.
  };

  void accept(const std::string& tensor, const Match& match) {
    found_[tensor] = match.name;
    origins_[tensor] = {match.name};
    const auto [entry, is_new] = closest_.try_emplace(match.name, match.distance);
    if (!is_new) entry->second = std::min(entry->second, match.distance);
  }

  // The reference's tensors that follow the origins, nearest first. The walk does not pass tensors that are matched.
  std::vector<std::string> tensors_after(const std::set<std::string>& origins) const {
    std::vector<std::string> found(origins.begin(), origins.end());
    std::set<std::string> seen = origins;
    for (size_t i = 0; i < found.size() && found.size() < policy::counterpart_search_width; ++i) {
      if (i >= origins.size() && closest_.contains(found[i])) continue;
      for (const size_t reader : reference_.model().consumers(found[i])) {
        for (const std::string& output : reference_.model().nodes()[reader].outputs) {
          if (seen.insert(output).second) found.push_back(output);
        }
      }
    }
    return found;
  }

  // Whether the tensor is matched, or is a matched one in another type.
  bool is_at_origin(const std::string& tensor) const { return found_.contains(tensor) || converted_.contains(tensor); }

  // Dynamic quantization takes a layer's bias out into an Add of its own.
  bool adds_bias_of(size_t index, const std::string& candidate) const {
    const graph::Model& theirs = reference_.model();
    const graph::Node& node = test_.model().nodes()[index];
    const auto layer = theirs.producer(candidate);
    const auto is_constant = [&](const std::string& read) { return test_.model().is_constant(read); };
    return node.op == "Add" && std::ranges::any_of(node.reads, is_constant) && layer &&
           graph::applies_weights(theirs, *layer) && theirs.nodes()[*layer].inputs.size() > 2;
  }

  // After a large fault no values are close. The same operation on the same inputs is then still the same step.
  bool is_same_step(size_t index, const std::string& tensor, const std::string& candidate,
                    const std::set<std::string>& origins) const {
    if (origins.contains(candidate)) return converted_.contains(tensor) || adds_bias_of(index, candidate);
    const graph::Model& ours = test_.model();
    const graph::Model& theirs = reference_.model();
    const size_t other = theirs.producer(candidate).value_or(0);
    // Quantizers drop a ReLU or a Clip where the range of a Q/DQ pair does its work.
    const graph::Node& activation = theirs.nodes()[other];
    if (converted_.contains(tensor) && ours.nodes()[index].op == "DequantizeLinear" &&
        (activation.op == "Relu" || activation.op == "Clip"))
      return origins.contains(activation.inputs.at(0)) && theirs.consumers(activation.inputs[0]).size() == 1;
    const bool are_layers = graph::applies_weights(ours, index) && graph::applies_weights(theirs, other);
    // Integer operators have a counterpart of another name, and a dynamically quantized layer ends in a Mul.
    if (!are_layers && ours.nodes()[index].op != theirs.nodes()[other].op)
      return tensor == candidate && !only_converts(ours.nodes()[index]);
    const auto is_ready = [&](const std::string& read) {
      return is_at_origin(read) || ours.is_constant(read) || shapes_.contains(read);
    };
    const auto is_origin = [&](const std::string& read) { return origins.contains(read) || !reference_.is_real(read); };
    return std::ranges::all_of(ours.nodes()[index].reads, is_ready) &&
           std::ranges::all_of(theirs.nodes()[other].reads, is_origin);
  }

  // The node has no weights that others could have been folded into, and the reference has it too. Its values need not
  // be the closest: those along a transformer's residual connections all resemble each other.
  bool is_unconverted(size_t index, const std::string& tensor) const {
    const auto theirs = reference_.model().producer(tensor);
    return theirs && reference_.model().nodes()[*theirs].op == test_.model().nodes()[index].op &&
           !graph::applies_weights(test_.model(), index);
  }

  // Values can resemble those after a node that the test model has further on. A range can clip as the next ReLU6 does,
  // and a wrong scale can do what the next Div does.
  bool is_still_to_come(size_t index, const std::string& tensor, const std::string& candidate) const {
    const auto theirs = reference_.model().producer(candidate);
    const auto ours = test_.model().producer(candidate);
    if (ours && *ours > index && is_unconverted(*ours, candidate)) return true;
    return theirs && converted_.contains(tensor) &&
           all_readers_are(test_.model(), tensor, reference_.model().nodes()[*theirs].op);
  }

  // A DequantizeLinear is matched by what its QuantizeLinear meant, so that wrong parameters of its own cannot mislead.
  Tensor sample_to_match(size_t index, const std::string& tensor) const {
    const graph::Node& node = test_.model().nodes()[index];
    const Tensor* integers = node.op == "DequantizeLinear" ? test_.find(node.inputs.at(0)) : nullptr;
    const auto writer = integers != nullptr ? graph::quantizer_of(test_.model(), tensor) : std::nullopt;
    if (const auto written = writer ? graph::quantization_written_by(test_.model(), *writer) : std::nullopt)
      return written->dequantize(sampled(*integers));
    const Tensor& value = test_.at(tensor);
    return test_.as_real(tensor, astype(sampled(value), value.dtype()));
  }

  std::optional<Match> closest_match(size_t index, const std::string& tensor, const std::set<std::string>& origins) {
    const Tensor& value = test_.at(tensor);
    const Tensor ours = sample_to_match(index, tensor);
    // Among the same steps whose values are all far, as a query's, a key's and a value's can be, the name decides, and
    // then which is still free.
    const auto rank = [&](const Match& match) {
      const double distance = match.is_same_step ? std::min(match.distance, policy::farthest_counterpart)
                                                 : match.distance * policy::other_step_penalty;
      return std::tuple(distance, !match.is_same_step, !tensor.starts_with(match.name), closest_.contains(match.name),
                        match.distance);
    };
    std::optional<Match> best;
    for (const std::string& name : tensors_after(origins)) {
      const Tensor* theirs = reference_.find(name);
      if (theirs == nullptr || !is_float(theirs->dtype()) || theirs->shape() != value.shape()) continue;
      if (!origins.contains(name) && is_still_to_come(index, tensor, name)) continue;
      const auto [entry, is_new] = samples_.try_emplace(name);
      if (is_new) entry->second = sampled(*theirs);
      Match match{name, distance_between(entry->second, ours), is_same_step(index, tensor, name, origins)};
      if (match.is_same_step && name == tensor && is_unconverted(index, tensor)) return match;
      const bool is_possible = match.is_same_step || match.distance < policy::farthest_counterpart;
      if (is_possible && (!best || rank(match) < rank(*best))) best = match;
    }
    return best;
  }

  std::optional<Match> match_of(size_t index, const std::string& tensor, const std::set<std::string>& origins) {
    if (known_.contains(tensor)) {
      if (adds_bias_of(index, known_.at(tensor))) forget_matches_of(known_.at(tensor));
      return Match{known_.at(tensor)};
    }
    // The integers of a Q/DQ pair are judged through the floats that come out of it.
    if (!test_.is_real(tensor) || shapes_.contains(tensor) ||
        (!is_float(test_.at(tensor).dtype()) && all_readers_are(test_.model(), tensor, "DequantizeLinear")))
      return std::nullopt;
    auto best = closest_match(index, tensor, origins);
    if (!best || !fits_type(reference_.at(best->name), test_.at(tensor).dtype())) return std::nullopt;
    const graph::Node& node = test_.model().nodes()[index];
    if (origins.contains(best->name) && !converted_.contains(tensor) && !graph::is_exact(node)) {
      // An earlier tensor was taken for this one, as a MatMul is for a Gemm before its bias is added.
      if (!best->is_same_step && !(best->distance < closest_.at(best->name))) return std::nullopt;
      forget_matches_of(best->name);
    }
    return best;
  }

  void forget_matches_of(const std::string& name) {
    std::erase_if(found_, [&](const auto& pair) { return pair.second == name && !known_.contains(pair.first); });
  }

  // A mask of -3e38 cannot be fed into an fp16 tensor, where the converter has put a smaller number.
  static bool fits_type(const Tensor& value, DType dtype) {
    return dtype != DType::float16 || statistics(value, value).reference_peak() <= largest_fp16;
  }

  const Trace& reference_;
  const Trace& test_;
  const Counterparts& known_;
  std::set<std::string> shapes_;
  Counterparts found_;
  std::set<std::string> converted_;
  // For each tensor of the test model, the counterparts of the nearest matched tensors that it is computed from.
  std::map<std::string, std::set<std::string>> origins_;
  std::map<std::string, double> closest_;  // For each matched tensor of the reference, the distance of its best match.
  std::map<std::string, Tensor> samples_;
};

}  // namespace

Counterparts find_counterparts(const Trace& reference, const Trace& test, const Counterparts& known) {
  return CounterpartSearch(reference, test, known).run();
}

Counterparts own_counterparts(const Trace& trace) {
  const graph::Model& model = trace.model();
  const std::set<std::string> shapes = graph::shape_tensors(model);
  Counterparts found;
  for (const auto& [name, value] : trace.values()) {
    const auto producer = model.producer(name);
    const bool is_inside_kernel =
        producer && !model.is_output(name) &&
        (model.nodes()[*producer].op == "DequantizeLinear" || all_readers_are(model, name, "QuantizeLinear"));
    if (!producer || (trace.is_real(name) && !shapes.contains(name) && !is_inside_kernel)) found[name] = name;
  }
  return found;
}

}  // namespace twinrun
