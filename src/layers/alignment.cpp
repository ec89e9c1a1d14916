#include "layers/alignment.h"

#include <algorithm>
#include <set>

#include "layers/layer_judge.h"
#include "layers/rescaling.h"

namespace twinrun {
namespace {

using Link = std::pair<std::string, std::string>;  // A tensor of the test side, and one of the reference.

Link link_of(const LayerPair& layer) { return {layer.tensor, layer.counterpart.reference}; }

LayerPair layer_between(const Trace& test, const std::string& tensor, const Likeness& counterpart) {
  return {.tensor = tensor, .counterpart = counterpart, .got = counterpart.how.applied_to(test.at(tensor))};
}

// The first results inside a layer, which are those that may split it.
std::vector<std::string> inner_results(const Trace& trace, const std::vector<size_t>& nodes, const std::string& end,
                                       size_t most) {
  std::vector<std::string> names;
  for (const size_t index : nodes) {
    for (const std::string& name : trace.nodes()[index].results) {
      if (name != end && trace.find(name) != nullptr && names.size() < most) names.push_back(name);
    }
  }
  return names;
}

// The tensors of the trace that hold the same values in any order, as far as their size and their extremes tell.
std::set<std::string> rearrangements_of(const Tensor& tensor, const Trace& trace) {
  const auto extremes = [](const Tensor& each) {
    const auto found = std::ranges::minmax(each.values<float>());
    return std::pair(found.min, found.max);
  };
  std::set<std::string> names;
  for (const TracedNode& node : trace.nodes()) {
    for (const std::string& name : node.results) {
      const Tensor* value = trace.find(name);
      if (value != nullptr && !node.is_output && value->size() == tensor.size() && extremes(*value) == extremes(tensor))
        names.insert(name);
    }
  }
  return names;
}

// Whether `result` is `argument` within two bounds.
bool is_clamped(const Tensor* argument, const Tensor* result) {
  if (argument == nullptr || result == nullptr || argument->shape() != result->shape()) return false;
  const auto bounds = std::ranges::minmax(result->values<float>());
  return bounds.min <= bounds.max &&
         std::ranges::equal(argument->values<float>(), result->values<float>(),
                            [&](float from, float to) { return std::clamp(from, bounds.min, bounds.max) == to; });
}

// The rounds of align_by_substitution. Each takes any pair of tensors that are alike, runs the reference on them, and
// drops the pairs that turn out to be different things. A node that is far off is like nothing, so its counterpart is
// guessed, and is proved by the nodes after it.
class SubstitutionAligner {
 public:
  SubstitutionAligner(const TracePair& task, const Rerun& rerun)
      : task_(task),
        test_(task.test),
        rerun_(rerun),
        stages_(task.reference, task.test, task.anchors),
        index_(task.test, &stages_),
        result_{task.reference, output_layers(task)} {}

  AlignedTraces run() {
    add_alike();
    judge_.measure();
    for (int round = 0; round < policy::most_trace_rounds; ++round) {
      const bool has_dropped = drop_false_pairs();
      if (!has_dropped && !drop_idle_extras() && !add_alike() && !add_dropped() && !add_guess()) {
        // A layer may have passed by the noise of a larger one that it was split from.
        judge_.measure_all_noise();
        if (!drop_false_pairs() && !remake_pair()) break;
      }
      judge_.measure();
    }
    judge_.measure_all_noise();
    if (noise_precision(task_) > Precision::fp32) merge_rescaled();
    return std::move(result_);
  }

 private:
  std::vector<LayerPair>& layers() { return result_.layers; }

  // A tensor that is only stored anew stands for what it did before, however wrong its scale is. Quantizers also drop a
  // ReLU or a Clip where the range does its work.
  Likeness partner_of_copy(const std::string& name, const Likeness& before) {
    const Trace& plain = task_.reference;
    const Likeness found = index_.nearest(name, [&](const std::string& each) {
      if (each == before.reference) return true;
      const TracedNode& reader = result_.reference.nodes()[result_.reference.producer(each)];
      return reader.reads == std::vector{before.reference} &&
             is_clamped(plain.find(before.reference), plain.find(each));
    });
    const bool is_same = found.reference.empty() || found.reference == before.reference;
    return {is_same ? before.reference : found.reference, before.how, std::min(found.distance, before.distance)};
  }

  // Converters from ONNX to ONNX keep most names, and sometimes give one to another tensor. So a name is a hint, which
  // the values can overrule. Without it, the tensors along a transformer's residual connections all look alike.
  Likeness likeliest_partner(const TracedNode& node, const std::string& name) {
    const Trace& reference = result_.reference;
    if (node.only_converts && !dropped_.contains(name)) {
      const auto source = std::ranges::find(layers(), test_.source_of(node), &LayerPair::tensor);
      if (source != layers().end()) return partner_of_copy(name, source->counterpart);
    }
    const Tensor* theirs = node.place && !reference.stored().empty() ? reference.find(name) : nullptr;
    Likeness namesake;
    if (theirs != nullptr && theirs->shape() == test_.at(name).shape() && !dropped_.contains(name))
      namesake = index_.in_same_order(name, name);
    // No other node can have been folded into one without weights.
    if (std::isfinite(namesake.distance) && !node.has_weights &&
        reference.nodes()[reference.producer(name)].name == node.name)
      return {name, namesake.how, std::min(namesake.distance, policy::counterpart_proof_distance)};
    const Likeness nearest = nearest_in_order(node, name);
    return namesake.distance <= policy::copy_margin * nearest.distance ? namesake : nearest;
  }

  // The reference may have one value several times, as around a scale of 1 or in two layouts. The node then stands for
  // the first that follows what it reads, or else it repeats that.
  Likeness nearest_in_order(const TracedNode& node, const std::string& name) {
    const Trace& reference = result_.reference;
    Likeness nearest = index_.nearest(name, [](const std::string&) { return true; });
    size_t last_read = 0;
    for (const LayerPair& layer : result_.layers) {
      if (std::ranges::count(node.reads, layer.tensor) > 0)
        last_read = std::max(last_read, reference.producer(layer.counterpart.reference));
    }
    if (nearest.reference.empty() || reference.producer(nearest.reference) > last_read) return nearest;
    for (const size_t first : {last_read + 1, last_read}) {
      Likeness later = index_.nearest(name, [&](const std::string& each) { return reference.producer(each) >= first; });
      if (later.distance <= nearest.distance * (1 + rounding_unit(Precision::fp16))) return later;
    }
    return nearest;
  }

  bool add_alike() {
    index_.set_reference(result_.reference);
    std::set<std::string> paired;
    for (const LayerPair& layer : layers()) paired.insert(layer.tensor);
    const size_t before = layers().size();
    for (const TracedNode& node : test_.nodes()) {
      for (const std::string& name : node.results) {
        if (node.is_output || paired.contains(name) || !index_.is_telling(name)) continue;
        const Likeness nearest = likeliest_partner(node, name);
        // A pair that was dropped comes back only when the values have come much closer, as after a fault before it.
        const auto dropped = dropped_.find(name);
        // A layer's weights have shown what it stands for, however wrong its result is.
        const double farthest = dropped != dropped_.end()    ? dropped->second / policy::counterpart_proof_factor
                                : stages_.begins_stage(name) ? INFINITY
                                                             : policy::farthest_counterpart;
        if (nearest.distance < farthest) layers().push_back(layer_between(test_, name, nearest));
      }
    }
    return layers().size() > before;
  }

  // A right pair fails, and is dropped, while a false one lies before it. Once the pairs have settled, a tensor inside
  // a failing layer is tried once more if it is much more like the reference's than the layer's own result is.
  bool add_dropped() {
    for (const LayerPair& layer : layers()) {
      if (!layer.fails() || layer.is_output) continue;
      const double own =
          index_.nearest(layer.tensor, [&](const std::string& each) { return each == layer.counterpart.reference; })
              .distance;
      for (const std::string& name : inner_results(test_, layer.nodes, layer.tensor, SIZE_MAX)) {
        if (!dropped_.contains(name) || settled_.contains(name)) continue;
        const double distance = index_.nearest(name, [](const std::string&) { return true; }).distance;
        if (!(distance * policy::counterpart_proof_factor < own)) continue;
        settled_.insert(name);
        dropped_.erase(name);
      }
    }
    return add_alike();
  }

  // The nodes after a fault compute rightly on its wrong result. A tensor that is only like the reference's, as a
  // convolution is before its bias is added, makes the next layer fail too.
  bool drop_false_pairs() {
    std::map<std::string, std::string> last_partner;
    for (const LayerPair& layer : layers()) {
      if (!layer.is_copy) last_partner[layer.counterpart.reference] = layer.tensor;
    }
    const auto is_last = [&](const LayerPair& layer) {
      return last_partner[layer.counterpart.reference] == layer.tensor;
    };
    // A layer that a later one supersedes is itself the false pair, and says nothing about the tensors before it.
    std::map<std::string, double> failure_after;  // In multiples of that layer's limit.
    for (const LayerPair& layer : layers()) {
      if (!layer.fails() || !(layer.is_output || is_last(layer))) continue;
      for (const std::string& start : layer.reference_starts)
        failure_after[start] = std::max(failure_after[start], layer.ratio / layer.limit);
    }
    // A layer that barely fails says nothing against a pair before it that is far off.
    const auto spoils_next = [&](const LayerPair& layer) {
      const double next = failure_after[layer.counterpart.reference];
      return next > 0 &&
             (next > policy::gross_error_in_limits || policy::cure_factor * next > layer.ratio / layer.limit);
    };
    // A product may pass for the layer that it is a part of, if the bias is within its noise or its error. Its Add then
    // comes closer, or stands for nothing that the reference computes.
    std::set<std::string> unfinished;
    for (const LayerPair& layer : layers()) {
      if (!layer.fails() || layer.starts.size() != 1 || count_weighted(test_, layer.nodes) > 0) continue;
      const auto before = std::ranges::find(layers(), layer.starts.front(), &LayerPair::tensor);
      if (before == layers().end() || count_weighted(test_, before->nodes) == 0 ||
          test_.at(layer.tensor).shape() != test_.at(before->tensor).shape())
        continue;
      // The Add itself may stand for a later view, of another shape.
      const Tensor sum = before->counterpart.how.applied_to(test_.at(layer.tensor));
      if (sum.shape() != before->expected.shape() || sum.dtype() != DType::float32) continue;
      if (std::sqrt(statistics(before->expected, sum).error_squares) < before->error ||
          (before->fails() && identical(layer.expected, before->got)))
        unfinished.insert(before->tensor);
    }
    const bool has_dropped = drop_pairs([&](const LayerPair& layer) {
      return unfinished.contains(layer.tensor) || (layer.fails() && (!is_last(layer) || spoils_next(layer)));
    });
    // Dropping one pair may show that the next is circular. That is seen without a run of the reference.
    for (bool goes_on = has_dropped; goes_on; goes_on = drop_pairs([](const LayerPair&) { return false; }))
      delimit(layers(), task_.reference, test_);
    return has_dropped;
  }

  // Also drops the circular ones. The reference may only have rearranged what it was given from a later node, and such
  // a pair agrees with itself.
  bool drop_pairs(const std::function<bool(const LayerPair&)>& is_false) {
    std::map<std::string, size_t> first_place;
    for (const LayerPair& layer : layers())
      first_place.try_emplace(layer.counterpart.reference, test_.producer(layer.tensor));
    const auto is_circular = [&](const LayerPair& layer) {
      return std::ranges::any_of(layer.reference_starts, [&](const std::string& start) {
        const auto place = first_place.find(start);
        return place != first_place.end() && place->second > test_.producer(layer.tensor);
      });
    };
    return std::erase_if(layers(), [&](const LayerPair& layer) {
             if (layer.is_output || (!is_false(layer) && !is_circular(layer))) return false;
             double& distance = dropped_.try_emplace(layer.tensor, policy::farthest_counterpart).first->second;
             distance = std::min(distance, layer.counterpart.distance);
             return true;
           }) > 0;
  }

  // A test side that writes a normalisation out has a tensor halfway, which looks like the input with a wrong scale.
  // That is no fault if the layers after it are just as right when the reference reads the input itself.
  bool drop_idle_extras() {
    std::map<std::string, std::string> extras;
    Tensors given = judge_.substitutes();
    for (const LayerPair& layer : layers()) {
      const LayerPair* before = same_tensor_before(layer, layers());
      const bool only_converts =
          std::ranges::all_of(layer.nodes, [&](size_t index) { return test_.nodes()[index].only_converts; });
      if (layer.is_output || only_converts || !layer.fails() || before == nullptr || before->fails() ||
          !tried_.insert({layer.tensor, ""}).second)
        continue;
      extras[layer.tensor] = layer.counterpart.reference;
      put(given, layer.counterpart.reference, before->got);
    }
    if (extras.empty()) return false;
    const Trace without = rerun_(given, {}, {});
    std::map<std::string, bool> is_idle;
    for (const LayerPair& next : layers()) {
      for (const std::string& start : next.starts) {
        if (!extras.contains(start)) continue;
        LayerPair again = next;
        judge_.judge(again, without);
        const bool is_as_right = extras[start] != next.counterpart.reference && !again.fails() &&
                                 (again.error <= policy::copy_margin * next.error || !next.is_quantized);
        is_idle.try_emplace(start, true).first->second &= is_as_right;
      }
    }
    std::erase_if(is_idle, [](const auto& entry) { return !entry.second; });
    for (const auto& entry : is_idle) {
      dropped_[entry.first] = 0;
      settled_.insert(entry.first);
    }
    return std::erase_if(layers(), [&](const LayerPair& layer) { return is_idle.contains(layer.tensor); }) > 0;
  }

  // The pairs that may split a failing layer, earliest first.
  std::vector<std::pair<std::string, Likeness>> guesses_for(const LayerPair& layer) {
    const auto ours = inner_results(test_, layer.nodes, layer.tensor, policy::counterpart_search_depth);
    const auto theirs = inner_results(result_.reference, layer.reference_nodes, layer.counterpart.reference,
                                      policy::counterpart_search_depth);
    std::vector<std::pair<std::string, Likeness>> guesses;
    for (size_t depth = 0; depth + 1 < ours.size() + theirs.size(); ++depth) {
      for (size_t i = 0; i <= depth && i < ours.size(); ++i) {
        if (depth - i >= theirs.size() || !index_.is_telling(ours[i]) || tried_.contains({ours[i], theirs[depth - i]}))
          continue;
        const std::string& name = theirs[depth - i];
        const Tensor& expected = result_.reference.at(name);
        if (expected.size() != test_.at(ours[i]).size() || !stages_.are_same(ours[i], name)) continue;
        Likeness likeness = index_.nearest(ours[i], [&](const std::string& each) { return each == name; });
        if (!(likeness.distance < policy::farthest_counterpart))
          likeness = {name, likeliest_layout(test_.at(ours[i]).shape(), expected.shape()), 1};
        guesses.emplace_back(ours[i], likeness);
      }
    }
    // The test side may lack the first node of the layer that changes anything. Its input then stands for that result
    // too.
    for (const LayerPair& before : result_.layers) {
      std::set<std::string> unchanged = {before.counterpart.reference};
      for (const std::string& name :
           std::ranges::count(layer.starts, before.tensor) > 0 ? theirs : std::vector<std::string>()) {
        const TracedNode& node = result_.reference.nodes()[result_.reference.producer(name)];
        const Tensor& result = result_.reference.at(name);
        if (node.reads.size() != 1 || !unchanged.contains(node.reads[0]) || node.has_weights ||
            result.shape() != before.got.shape())
          continue;
        if (identical(result, before.got)) {
          unchanged.insert(name);
        } else if (!tried_.contains({before.tensor, name})) {
          guesses.emplace(guesses.begin(), before.tensor, Likeness{name, before.counterpart.how, 1});
        }
      }
    }
    return guesses;
  }

  // The layout that most of the paired tensors have, of those that fit.
  AxisOrder likeliest_layout(const Shape& from, const Shape& to) const {
    const std::vector<AxisOrder> ways = axis_orders(from, to);
    return *std::ranges::max_element(ways, {}, [&](const AxisOrder& way) {
      Shape shape;
      for (const size_t axis : way.axes) shape.push_back(way.from[axis]);
      Shape wanted = to;
      std::erase(wanted, 1);
      return shape != wanted ? -1 : std::ranges::count_if(result_.layers, [&](const LayerPair& layer) {
        return layer.counterpart.how.axes == way.axes;
      });
    });
  }

  // Whether substituting the guess mends the layer, or brings a later tensor of the layer to agree.
  bool is_proved(const LayerPair& layer, const LayerPair& guess, const std::map<std::string, double>& distances) {
    Tensors given = judge_.substitutes();
    put(given, guess.counterpart.reference, guess.got);
    Trace reference;
    try {
      reference = rerun_(given, {}, {});
    } catch (const Error&) {
      return false;
    }
    LayerPair again = layer;
    judge_.judge(again, reference);
    if (!again.fails()) return true;
    index_.set_reference(reference);
    const std::set<std::string> repeats = rearrangements_of(guess.got, reference);
    const bool is_closer = std::ranges::any_of(distances, [&](const auto& entry) {
      const auto& [name, before] = entry;
      if (test_.producer(name) <= test_.producer(guess.tensor)) return false;
      // A tensor that only repeats the guess proves nothing.
      const Likeness nearest = index_.nearest(name, [&](const std::string& each) { return !repeats.contains(each); });
      return nearest.distance < std::min(policy::counterpart_proof_distance, before / policy::counterpart_proof_factor);
    });
    return is_closer;
  }

  // A sum may pass for its product, if the bias is within the noise. The reference's Add then seems to be missing. But
  // with the product computed by the reference itself, the tensor is closer to the sum, and only its pair was false.
  bool move_pairs_to(const LayerPair& guess) {
    const auto before = std::ranges::find(layers(), guess.tensor, &LayerPair::tensor);
    if (before == layers().end()) return false;
    const std::string from = before->counterpart.reference;
    Tensors given = judge_.substitutes();
    std::erase_if(given, [&](const NamedTensor& each) { return each.name == from; });
    const Trace own = rerun_(given, {}, {from, guess.counterpart.reference});
    const auto error_against = [&](const std::string& name) {
      return statistics(own.at(name), guess.got).error_squares;
    };
    if (!(error_against(guess.counterpart.reference) < error_against(from))) return false;
    for (LayerPair& layer : layers()) {
      if (layer.counterpart.reference == from && identical(layer.got, guess.got))
        layer.counterpart.reference = guess.counterpart.reference;
    }
    return true;
  }

  bool add_guess() {
    std::vector<const LayerPair*> failing;
    for (const LayerPair& layer : layers()) {
      if (layer.fails()) failing.push_back(&layer);
    }
    std::ranges::stable_sort(failing, std::greater(),
                             [](const LayerPair* layer) { return layer->ratio / layer->limit; });
    for (const LayerPair* layer : failing) {
      index_.set_reference(result_.reference);
      std::map<std::string, double> distances;
      for (const std::string& name :
           inner_results(test_, layer->nodes, layer->tensor, 2 * policy::counterpart_search_depth)) {
        if (index_.is_telling(name))
          distances[name] = index_.nearest(name, [](const std::string&) { return true; }).distance;
      }
      for (const auto& [name, likeness] : guesses_for(*layer)) {
        if (tried_.size() >= policy::most_counterpart_trials) return false;
        const LayerPair guess = layer_between(test_, name, likeness);
        tried_.insert(link_of(guess));
        if (!is_proved(*layer, guess, distances)) continue;
        // The tensors after it must be paired in the same round, or the guess would be dropped for want of them.
        if (!move_pairs_to(guess)) layers().push_back(guess);
        result_.reference = rerun_(judge_.substitutes(), {}, {});
        add_alike();
        return true;
      }
    }
    return false;
  }

  // Whether the tensor is now much more like something else than it was like its counterpart when they were paired.
  // A view of the counterpart only repeats what it is given.
  bool has_better_partner(const LayerPair& layer) {
    const Likeness& then = layer.counterpart;
    const Tensor* plain = task_.reference.find(then.reference);
    if (plain == nullptr) return false;
    const std::set<std::string> views = rearrangements_of(*plain, task_.reference);
    const Likeness now = index_.nearest(
        layer.tensor, [&](const std::string& each) { return each == then.reference || !views.contains(each); });
    return (now.reference != then.reference || now.how.axes != then.how.axes) &&
           now.distance * policy::counterpart_proof_factor < then.distance;
  }

  // Behind a fault, a tensor is paired while the reference's values are still far off, so it may get a neighbour of its
  // counterpart, or a wrong layout. The next layer need not show that: a global pool hides swapped axes, and a clamp
  // changes nothing the second time. So such a pair is made anew, and kept if it fits better and spoils no other.
  bool remake_pair() {
    const auto failures = [&] { return std::ranges::count_if(layers(), &LayerPair::fails); };
    const auto before = failures();
    if (before < 2 || remade_.size() >= policy::most_remade_pairs) return false;
    index_.set_reference(result_.reference);
    const auto behind_fault = std::next(std::ranges::find_if(layers(), &LayerPair::fails));
    const auto suspect = std::find_if(behind_fault, layers().end(), [&](const LayerPair& layer) {
      // A guess was proved by the nodes after it.
      return layer.fails() && !layer.is_output && !tried_.contains(link_of(layer)) && !remade_.contains(layer.tensor) &&
             has_better_partner(layer);
    });
    if (suspect == layers().end()) return false;
    const std::string& tensor = *remade_.insert(suspect->tensor).first;
    const std::string partner = suspect->counterpart.reference;
    const double error = suspect->error;
    const size_t place = test_.producer(tensor);
    const std::vector<LayerPair> kept = layers();
    // Its copies have inherited the choice.
    std::erase_if(layers(), [&](const LayerPair& layer) {
      return layer.counterpart.reference == partner && test_.producer(layer.tensor) >= place;
    });
    result_.reference = rerun_(judge_.substitutes(), {}, {});
    add_alike();
    judge_.measure_fully();
    const auto anew = std::ranges::find(layers(), tensor, &LayerPair::tensor);
    const bool is_better = anew != layers().end() && anew->error < error;
    if (!is_better || failures() - (anew->fails() ? 1 : 0) >= before) layers() = kept;
    return true;
  }

  // Quantizers change a layer on purpose and undo the change in a later one, as SmoothQuant, AWQ and cross-layer
  // equalisation do. Each of the two then differs from the original, and only both together are right.
  void merge_rescaled() {
    const std::set<std::string> between = tensors_between_failures(layers(), test_);
    if (between.empty()) return;
    const AlignedTraces apart = result_;
    std::erase_if(layers(), [&](const LayerPair& layer) { return between.contains(layer.tensor); });
    judge_.measure_fully();
    // A merged layer that fails hides which of its parts is at fault, so those stay as they were.
    std::set<size_t> still_suspect;
    for (const LayerPair& merged : layers()) {
      if (merged.fails() || !undoes_its_faults(merged, apart.layers, test_))
        still_suspect.insert(merged.nodes.begin(), merged.nodes.end());
    }
    const size_t merged = layers().size();
    std::ranges::copy_if(apart.layers, std::back_inserter(layers()), [&](const LayerPair& layer) {
      return between.contains(layer.tensor) && still_suspect.contains(test_.producer(layer.tensor));
    });
    if (layers().size() == apart.layers.size()) {
      result_ = apart;
    } else if (layers().size() > merged) {
      judge_.measure_fully();
    }
  }

  const TracePair& task_;
  const Trace& test_;
  const Rerun& rerun_;
  Stages stages_;
  LikenessIndex index_;
  AlignedTraces result_;
  LayerJudge judge_{task_, rerun_, result_};
  std::map<std::string, double> dropped_;  // With the distance at which each had been paired.
  std::set<std::string> settled_;          // Those that stay dropped.
  std::set<std::string> remade_;
  std::set<Link> tried_;
};

void judge_by_stated_bound(LayerPair& layer, const TracePair& task) {
  const MatchRule rule = task.rule.for_inner_tensors();
  Noise stated(rule.shown_precision());
  layer.expected = task.reference.at(layer.counterpart.reference);
  const Judgement judgement = judge({"", layer.expected}, layer.got, stated, rule);
  layer.ratio = judgement.ratio;
  layer.limit = rule.limit();
  layer.size = std::sqrt(judgement.statistics.reference_squares);
  layer.error = std::isfinite(judgement.ratio) ? std::sqrt(judgement.statistics.error_squares) : INFINITY;
}

}  // namespace

Precision noise_precision(const TracePair& task) {
  const Precision shown = task.rule.shown_precision();
  if (!is_integer(shown) || !task.test.knows_quantization()) return std::max(shown, Precision::fp32);
  return is_integer(task.rule.precision) ? Precision::fp16 : std::max(task.rule.precision, Precision::fp16);
}

std::vector<LayerPair> output_layers(const TracePair& task) {
  std::vector<LayerPair> layers;
  for (const Pair& pair : task.outputs) {
    const Tensor* got = task.test.find(traced_output(pair.test));
    if (got != nullptr && task.reference.find(traced_output(pair.reference)) != nullptr)
      layers.push_back({.tensor = traced_output(pair.test),
                        .counterpart = {traced_output(pair.reference)},
                        .is_output = true,
                        .got = *got});
  }
  return layers;
}

AlignedTraces align_by_substitution(const TracePair& task, const Rerun& rerun) {
  return SubstitutionAligner(task, rerun).run();
}

AlignedTraces align_as_they_are(const TracePair& task) {
  AlignedTraces result{task.reference, output_layers(task)};
  for (LayerPair& layer : result.layers) judge_by_stated_bound(layer, task);
  LikenessIndex index(task.test);
  index.set_reference(task.reference);
  // Workers number their tensors, so only one model, or names that a user chose, give a name a meaning on both sides.
  const bool shares_names = task.same_model || (!task.test.has_wiring() && !task.reference.has_wiring());
  for (const TracedNode& node : task.test.nodes()) {
    for (const std::string& name : node.results) {
      if (node.is_output || !index.is_telling(name)) continue;
      const Likeness nearest = index.nearest(name, [](const std::string&) { return true; });
      std::optional<LayerPair> layer;
      if (nearest.distance < policy::farthest_counterpart)
        judge_by_stated_bound(layer.emplace(layer_between(task.test, name, nearest)), task);
      if (layer && layer->fails()) layer.reset();
      // Numbered dumps may be shifted by a fused node, so a name alone pairs only tensors that are alike.
      const Likeness namesake =
          index.nearest(name, [&](const std::string& each) { return shares_names && each == name; });
      if (!layer && !namesake.reference.empty() && (task.same_model || namesake.reference == nearest.reference))
        judge_by_stated_bound(layer.emplace(layer_between(task.test, name, namesake)), task);
      if (layer) result.layers.push_back(std::move(*layer));
    }
  }
  delimit(result.layers, task.reference, task.test);
  return result;
}

}  // namespace twinrun
