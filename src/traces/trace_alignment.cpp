#include "traces/trace_alignment.h"

#include <algorithm>
#include <set>

#include "core/random.h"

namespace twinrun {
namespace {

using Link = std::pair<std::string, std::string>;  // A tensor of the test side, and one of the reference.

Link link_of(const TraceStep& step) { return {step.tensor, step.counterpart.reference}; }

TraceStep step_between(const LayerTrace& test, const std::string& tensor, const Likeness& counterpart) {
  return {.tensor = tensor, .counterpart = counterpart, .got = counterpart.how.applied_to(test.at(tensor))};
}

std::vector<TraceStep> output_steps(const AlignmentTask& task) {
  std::vector<TraceStep> steps;
  for (const Pair& pair : task.outputs) {
    const Tensor* got = task.test.find(traced_output(pair.test));
    if (got != nullptr && task.reference.find(traced_output(pair.reference)) != nullptr)
      steps.push_back({.tensor = traced_output(pair.test),
                       .counterpart = {traced_output(pair.reference)},
                       .is_output = true,
                       .got = *got});
  }
  return steps;
}

// Puts the steps in order, and gives each its layers on both sides.
void delimit(std::vector<TraceStep>& steps, const LayerTrace& reference, const LayerTrace& test) {
  std::ranges::stable_sort(steps, {}, [&](const TraceStep& step) { return test.producer(step.tensor); });
  std::set<std::string> ours;
  std::set<std::string> theirs;
  for (const TraceStep& step : steps) {
    ours.insert(step.tensor);
    theirs.insert(step.counterpart.reference);
  }
  for (TraceStep& step : steps) {
    step.starts.clear();
    step.layers =
        test.layers_behind(step.tensor, [&](const std::string& name) { return ours.contains(name); }, &step.starts);
    step.reference_starts.clear();
    step.reference_layers = reference.layers_behind(
        step.counterpart.reference, [&](const std::string& name) { return theirs.contains(name); },
        &step.reference_starts);
  }
}

// The first results inside a step, which are those that may split it.
std::vector<std::string> inner_results(const LayerTrace& trace, const std::vector<size_t>& layers,
                                       const std::string& end, size_t most) {
  std::vector<std::string> names;
  for (const size_t index : layers) {
    for (const std::string& name : trace.layers()[index].results) {
      if (name != end && trace.find(name) != nullptr && names.size() < most) names.push_back(name);
    }
  }
  return names;
}

// The tensors of the trace that hold the same values in any order, as far as their size and their extremes tell.
std::set<std::string> rearrangements_of(const Tensor& tensor, const LayerTrace& trace) {
  const auto extremes = [](const Tensor& each) {
    const auto found = std::ranges::minmax(each.values<float>());
    return std::pair(found.min, found.max);
  };
  std::set<std::string> names;
  for (const TracedLayer& layer : trace.layers()) {
    for (const std::string& name : layer.results) {
      const Tensor* value = trace.find(name);
      if (value != nullptr && !layer.is_output && value->size() == tensor.size() &&
          extremes(*value) == extremes(tensor))
        names.insert(name);
    }
  }
  return names;
}

// The rounds of align_by_substitution. Each takes any pair of tensors that are alike, runs the reference on them, and
// drops the pairs that turn out to be different things. A layer that is far off is like nothing, so its counterpart is
// guessed, and is proved by the layers after it.
class SubstitutionAligner {
 public:
  SubstitutionAligner(const AlignmentTask& task, Tracer& tracer, const Tensors& inputs)
      : task_(task),
        test_(task.test),
        tracer_(tracer),
        inputs_(inputs),
        index_(task.test),
        result_{task.reference, output_steps(task)} {}

  TraceAlignment run() {
    add_alike();
    measure();
    for (int round = 0; round < policy::most_trace_rounds; ++round) {
      const bool has_dropped = drop_false_pairs();
      if (!has_dropped && !add_alike() && !add_guess()) break;
      measure();
    }
    return std::move(result_);
  }

 private:
  std::vector<TraceStep>& steps() { return result_.steps; }

  // Of several tensors that stand for one of the reference's, the last is the one that later layers read.
  Tensors substitutes() const {
    std::map<std::string, Tensor> last;
    for (const TraceStep& step : result_.steps) {
      if (!step.is_output) last[step.counterpart.reference] = step.got;
    }
    Tensors tensors;
    for (const auto& [name, value] : last) tensors.push_back({name, value});
    return tensors;
  }

  // A layer may read a tensor before or after it is quantized, or quantize it by itself as it runs.
  Tensors dithered(Tensors tensors, uint64_t seed) const {
    std::set<std::string> read_as_integers;
    for (const TracedLayer& layer : test_.layers()) {
      if (layer.weight_steps > 0) read_as_integers.insert(layer.reads.begin(), layer.reads.end());
    }
    std::map<std::string, double> sizes;
    for (const TraceStep& step : result_.steps) {
      double& size = sizes[step.counterpart.reference];
      if (const QuantizedRange* range = test_.range_of(step.tensor)) {
        size = std::max(size, range->mean_step());
      } else if (read_as_integers.contains(step.tensor)) {
        size = std::max(size, statistics(step.got, step.got).reference_peak() * policy::stated_int8_rounding);
      }
    }
    Random random(seed);
    for (auto& [name, tensor] : tensors) {
      const double size = sizes[name];
      if (size > 0) tensor = copy(tensor);
      for (float& value : size > 0 ? tensor.mutable_values<float>() : std::span<float>()) {
        if (value != 0) value = std::copysign(value + static_cast<float>(size * (random.uniform() - 0.5)), value);
      }
    }
    return tensors;
  }

  LayerTrace run_reference(const Tensors& given, const std::optional<Rounding>& rounding = {}) {
    ++result_.runs;
    return tracer_.run(inputs_, given, rounding);
  }

  void measure() {
    delimit(steps(), task_.reference, test_);
    const Tensors given = substitutes();
    result_.reference = run_reference(given);
    std::vector<std::string> names;
    for (const TraceStep& step : steps()) names.push_back(step.counterpart.reference);
    noise_ = {.precision = noise_precision(task_), .shares_weights = task_.same_model};
    // One random draw can be far too small for a step with few results, so more are made while one is near its limit.
    const auto is_unsure = [](const TraceStep& step) {
      return step.fails() && step.ratio < policy::hopeless_in_limits * step.limit &&
             step.got.size() < policy::fewest_elements_for_one_draw;
    };
    for (int draw = 0; draw == 0 || (draw < policy::most_step_noise_runs && std::ranges::any_of(steps(), is_unsure));
         ++draw) {
      const uint64_t seed = task_.seed * policy::most_step_noise_runs + static_cast<uint64_t>(draw);
      add_movements(noise_.by_rounding, result_.reference, run_reference(given, make_rounding(noise_.precision, seed)),
                    names);
      if (test_.knows_quantization())
        add_movements(noise_.by_inputs, result_.reference, run_reference(dithered(given, seed)), names);
      for (TraceStep& step : steps()) judge(step, result_.reference);
    }
  }

  // A view, or a second quantization, inherits the error and the clipping of the tensor that it repeats.
  void judge(TraceStep& step, const LayerTrace& reference) const {
    step.is_copy = false;
    measure_step(step, reference.find(step.counterpart.reference), reference, test_, noise_, task_.rule);
    const TraceStep* before = same_tensor_before(step, result_.steps);
    if (before == nullptr || (!step.fails() && !before->fails())) return;
    TraceStep as_copy = step;
    measure_step(as_copy, &before->got, reference, test_, noise_, task_.rule);
    as_copy.is_copy = true;
    // Its own coarse grid may hide an error that the tensor before it shows.
    if (!as_copy.fails() && (step.fails() || as_copy.error * policy::copy_margin < step.error)) step = as_copy;
  }

  bool add_alike() {
    index_.set_reference(result_.reference);
    std::set<std::string> paired;
    for (const TraceStep& step : steps()) paired.insert(step.tensor);
    const size_t before = steps().size();
    for (const TracedLayer& layer : test_.layers()) {
      for (const std::string& name : layer.results) {
        if (layer.is_output || paired.contains(name) || !index_.is_telling(name)) continue;
        const Likeness nearest = index_.nearest(name, [](const std::string&) { return true; });
        // A pair that was dropped comes back only when the values have come much closer, as after a fault before it.
        const auto dropped = dropped_.find(name);
        const double farthest = dropped == dropped_.end() ? policy::farthest_counterpart
                                                          : dropped->second / policy::counterpart_proof_factor;
        if (nearest.distance < farthest) steps().push_back(step_between(test_, name, nearest));
      }
    }
    return steps().size() > before;
  }

  // The layers after a fault compute rightly on its wrong result. A tensor that is only like the reference's, as a
  // convolution is before its bias is added, makes the next step fail too.
  bool drop_false_pairs() {
    std::map<std::string, std::string> last_partner;
    std::map<std::string, size_t> first_place;
    for (const TraceStep& step : steps()) {
      if (!step.is_copy) last_partner[step.counterpart.reference] = step.tensor;
      first_place.try_emplace(step.counterpart.reference, test_.producer(step.tensor));
    }
    const auto is_last = [&](const TraceStep& step) { return last_partner[step.counterpart.reference] == step.tensor; };
    // A step that a later one supersedes is itself the false pair, and says nothing about the tensors before it.
    std::set<std::string> before_failure;
    for (const TraceStep& step : steps()) {
      if (step.fails() && (step.is_output || is_last(step)))
        before_failure.insert(step.reference_starts.begin(), step.reference_starts.end());
    }
    // The reference may only have rearranged what it was given from a later layer. Such a pair agrees with itself.
    const auto is_circular = [&](const TraceStep& step) {
      return std::ranges::any_of(step.reference_starts, [&](const std::string& start) {
        const auto place = first_place.find(start);
        return place != first_place.end() && place->second > test_.producer(step.tensor);
      });
    };
    return std::erase_if(steps(), [&](const TraceStep& step) {
             const bool is_false =
                 step.fails() && (!is_last(step) || before_failure.contains(step.counterpart.reference));
             if (step.is_output || (!is_false && !is_circular(step))) return false;
             double& distance = dropped_.try_emplace(step.tensor, policy::farthest_counterpart).first->second;
             distance = std::min(distance, step.counterpart.distance);
             return true;
           }) > 0;
  }

  // The pairs that may split a failing step, earliest first.
  std::vector<std::pair<std::string, Likeness>> guesses_for(const TraceStep& step) {
    const auto ours = inner_results(test_, step.layers, step.tensor, policy::counterpart_search_depth);
    const auto theirs = inner_results(result_.reference, step.reference_layers, step.counterpart.reference,
                                      policy::counterpart_search_depth);
    std::vector<std::pair<std::string, Likeness>> guesses;
    for (size_t depth = 0; depth + 1 < ours.size() + theirs.size(); ++depth) {
      for (size_t i = 0; i <= depth && i < ours.size(); ++i) {
        if (depth - i >= theirs.size() || !index_.is_telling(ours[i]) || tried_.contains({ours[i], theirs[depth - i]}))
          continue;
        const std::string& name = theirs[depth - i];
        const Tensor& expected = result_.reference.at(name);
        if (expected.size() != test_.at(ours[i]).size()) continue;
        Likeness likeness = index_.nearest(ours[i], [&](const std::string& each) { return each == name; });
        if (!(likeness.distance < policy::farthest_counterpart))
          likeness = {name, likeliest_layout(test_.at(ours[i]).shape(), expected.shape()), 1};
        guesses.emplace_back(ours[i], likeness);
      }
    }
    // The test side may lack the first layer of the step. Its input then stands for its result too.
    for (const TraceStep& before : result_.steps) {
      const std::vector<std::string> input = {before.counterpart.reference};
      for (const std::string& name :
           std::ranges::count(step.starts, before.tensor) > 0 ? theirs : std::vector<std::string>()) {
        const TracedLayer& layer = result_.reference.layers()[result_.reference.producer(name)];
        if (layer.reads == input && !layer.has_weights && result_.reference.at(name).shape() == before.got.shape() &&
            !tried_.contains({before.tensor, name}))
          guesses.emplace(guesses.begin(), before.tensor, Likeness{name, before.counterpart.how, 1});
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
      return shape != wanted ? -1 : std::ranges::count_if(result_.steps, [&](const TraceStep& step) {
        return step.counterpart.how.axes == way.axes;
      });
    });
  }

  // Whether substituting the guess mends the step, or brings a later tensor of the step to agree.
  bool is_proved(const TraceStep& step, const TraceStep& guess, const std::map<std::string, double>& distances) {
    Tensors given = substitutes();
    put(given, guess.counterpart.reference, guess.got);
    LayerTrace reference;
    try {
      reference = run_reference(given);
    } catch (const Error&) {
      return false;
    }
    TraceStep again = step;
    judge(again, reference);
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

  bool add_guess() {
    std::vector<const TraceStep*> failing;
    for (const TraceStep& step : steps()) {
      if (step.fails()) failing.push_back(&step);
    }
    std::ranges::stable_sort(failing, std::greater(), [](const TraceStep* step) { return step->ratio / step->limit; });
    for (const TraceStep* step : failing) {
      index_.set_reference(result_.reference);
      std::map<std::string, double> distances;
      for (const std::string& name :
           inner_results(test_, step->layers, step->tensor, 2 * policy::counterpart_search_depth)) {
        if (index_.is_telling(name))
          distances[name] = index_.nearest(name, [](const std::string&) { return true; }).distance;
      }
      for (const auto& [name, likeness] : guesses_for(*step)) {
        if (tried_.size() >= policy::most_counterpart_trials) return false;
        const TraceStep guess = step_between(test_, name, likeness);
        tried_.insert(link_of(guess));
        if (!is_proved(*step, guess, distances)) continue;
        // The tensors after it must be paired in the same round, or the guess would be dropped for want of them.
        steps().push_back(guess);
        result_.reference = run_reference(substitutes());
        add_alike();
        return true;
      }
    }
    return false;
  }

  const AlignmentTask& task_;
  const LayerTrace& test_;
  Tracer& tracer_;
  const Tensors& inputs_;
  LikenessIndex index_;
  TraceAlignment result_;
  StepNoise noise_;
  std::map<std::string, double> dropped_;  // With the distance at which each had been paired.
  std::set<Link> tried_;
};

void judge_by_stated_bound(TraceStep& step, const AlignmentTask& task) {
  const MatchRule rule = task.rule.for_inner_tensors();
  Noise stated(rule.shown_precision());
  step.expected = task.reference.at(step.counterpart.reference);
  const Judgement judgement = judge({"", step.expected}, step.got, stated, rule);
  step.ratio = judgement.ratio;
  step.limit = rule.limit();
  step.size = std::sqrt(judgement.statistics.reference_squares);
  step.error = std::isfinite(judgement.ratio) ? std::sqrt(judgement.statistics.error_squares) : INFINITY;
}

}  // namespace

Precision noise_precision(const AlignmentTask& task) {
  const Precision shown = task.rule.shown_precision();
  if (!is_integer(shown) || !task.test.knows_quantization()) return std::max(shown, Precision::fp32);
  return is_integer(task.rule.precision) ? Precision::fp16 : std::max(task.rule.precision, Precision::fp16);
}

TraceAlignment align_by_substitution(const AlignmentTask& task, Tracer& reference, const Tensors& inputs) {
  return SubstitutionAligner(task, reference, inputs).run();
}

TraceAlignment align_as_they_are(const AlignmentTask& task) {
  TraceAlignment result{task.reference, output_steps(task)};
  for (TraceStep& step : result.steps) judge_by_stated_bound(step, task);
  LikenessIndex index(task.test);
  index.set_reference(task.reference);
  // Workers number their tensors, so only one model, or names that a user chose, give a name a meaning on both sides.
  const bool shares_names = task.same_model || (!task.test.has_wiring() && !task.reference.has_wiring());
  for (const TracedLayer& layer : task.test.layers()) {
    for (const std::string& name : layer.results) {
      if (layer.is_output || !index.is_telling(name)) continue;
      const Likeness nearest = index.nearest(name, [](const std::string&) { return true; });
      std::optional<TraceStep> step;
      if (nearest.distance < policy::farthest_counterpart)
        judge_by_stated_bound(step.emplace(step_between(task.test, name, nearest)), task);
      if (step && step->fails()) step.reset();
      // Numbered dumps may be shifted by a fused layer, so a name alone pairs only tensors that are alike.
      const Likeness namesake =
          index.nearest(name, [&](const std::string& each) { return shares_names && each == name; });
      if (!step && !namesake.reference.empty() && (task.same_model || namesake.reference == nearest.reference))
        judge_by_stated_bound(step.emplace(step_between(task.test, name, namesake)), task);
      if (step) result.steps.push_back(std::move(*step));
    }
  }
  delimit(result.steps, task.reference, task.test);
  return result;
}

}  // namespace twinrun
