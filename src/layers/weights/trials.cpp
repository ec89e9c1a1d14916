#include "layers/weights/trials.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "metrics/statistics.h"
#include "verdict/padding.h"
#include "verdict/parts.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using Differences = std::vector<const WeightDifference*>;

// What giving the reference some of the test side's weights does to one part of an output. All are relative errors.
struct WeightTrial {
  double effect = 0;            // Between the reference with and without them.
  double error = 0;             // Between the test side and the reference.
  double left = INFINITY;       // Between the test side and the reference with them.
  double most_left = INFINITY;  // The same, in whichever part has most.
  double share = 1;             // How much of the difference the reference was given.

  // How much of the effect lies in the error. It is near 1 for a fault, and near 0 for what another layer undoes.
  double found_share() const { return (error * error + effect * effect - left * left) / (2 * effect * effect); }
  bool is_found() const {
    return error > 0 && found_share() >= policy::least_found_effect_share &&
           found_share() * effect >= policy::least_found_error_share * error;
  }
  bool proves_fault() const { return left <= policy::most_error_left_by_weights * error; }
};

Differences taken_from(Differences& open, WeightSymptom symptom) {
  const auto others = std::ranges::stable_partition(open, [&](const auto* each) { return each->symptom == symptom; });
  Differences taken(open.begin(), others.begin());
  open.erase(open.begin(), others.begin());
  return taken;
}

class WeightTrials {
 public:
  WeightTrials(WeightReport& report, const WeightSides& sides) : report_(report), sides_(sides) {}

  void run(const std::vector<WeightDifference>& differences, WeightSymptom last_tried) {
    Differences open;
    for (const WeightDifference& each : differences) {
      if (each.symptom <= last_tried || (each.is_never_meant && last_tried != WeightSymptom::rows_of_table))
        open.push_back(&each);
    }
    std::erase_if(open, [&](const WeightDifference* each) {
      if (each->symptom == WeightSymptom::rows_of_table) report_.faults.push_back(fault_of({each}, std::nullopt));
      return each->symptom == WeightSymptom::rows_of_table;
    });
    const Differences unordered = taken_from(open, WeightSymptom::row_order);
    const Differences swapped = taken_from(open, WeightSymptom::swapped);
    if (blame_order(unordered, 1) || blame_order(swapped, 2)) return;
    if (!blame_alike(open, WeightSymptom::gain) && !blame_alike(open, WeightSymptom::offset) &&
        !blame_alike(open, WeightSymptom::zero_point) && !blame_each(open) &&
        !blame_alike(open, WeightSymptom::factors))
      blame_lone(open, std::ranges::any_of(differences, [](const WeightDifference& each) {
                   return each.symptom == WeightSymptom::column_factors;
                 }));
  }

 private:
  // The trial's figures are those of the part of an output whose error it explains best.
  WeightTrial try_with(const Differences& differences, double share = 1) {
    if (got_.empty()) {
      expected_ = sides_.reference.run_with({}, sides_.samples);
      for (const Tensors& sample : sides_.samples) {
        got_.push_back(sides_.test_runner.run(sample));
        for (NamedTensor& each : got_.back()) each.tensor = copy(each.tensor);
      }
    }
    std::map<size_t, LayerWeights> changed;
    for (const WeightDifference* each : differences) {
      const auto theirs = sides_.reference.read(each->pair.reference);
      const auto ours = sides_.test.read(each->pair.test);
      if (theirs && ours)
        apply_difference(changed[each->pair.reference], *theirs, each->pair.is_as_stored ? as_stored(*ours) : *ours,
                         *each, share);
    }
    std::vector<Tensors> moved;
    try {
      moved = sides_.reference.run_with(changed, sides_.samples);
    } catch (const Error& error) {
      if (!error.failure().how.empty()) throw;
      return {};  // A layer that computes on integers takes no other weights, and so nothing is proved against it.
    }
    WeightTrial best;
    double most_left = 0;
    for (const Pair& pair : sides_.outputs) {
      for (const WeightTrial& each : trials_of(pair, moved)) {
        most_left = std::max(most_left, each.left);
        if (each.error > 0 && !(each.left / each.error >= best.left / best.error)) best = each;
      }
    }
    best.most_left = most_left;
    best.share = share;
    return best;
  }

  std::vector<WeightTrial> trials_of(const Pair& pair, const std::vector<Tensors>& moved) const {
    std::vector<WeightTrial> sums;
    std::vector<double> sizes;
    for (size_t i = 0; i < sides_.samples.size(); ++i) {
      const Tensor* from = find(expected_[i], pair.reference);
      const Tensor* with = find(moved[i], pair.reference);
      const Tensor* to = find(got_[i], pair.test);
      if (from == nullptr || with == nullptr || to == nullptr || !is_float(from->dtype()) ||
          from->shape() != to->shape() || from->shape() != with->shape() ||
          statistics(*with, *to).nonfinite_unequal > 0)
        return {};
      const Padding padding(sides_.samples[i], false);
      const std::array kept = {padding.removed_from(*from), padding.removed_from(*with), padding.removed_from(*to)};
      const Parts parts(kept[0]);
      const std::array found = {parts.deviations(kept[0], kept[1]), parts.deviations(kept[0], kept[2]),
                                parts.deviations(kept[1], kept[2])};
      sizes.resize(std::max(sizes.size(), parts.sizes().size()));
      sums.resize(sizes.size(), {.left = 0});
      for (size_t part = 0; part < parts.sizes().size(); ++part) {
        sizes[part] += parts.sizes()[part].squares;
        sums[part] = {sums[part].effect + found[0][part].squares, sums[part].error + found[1][part].squares,
                      sums[part].left + found[2][part].squares};
      }
    }
    std::vector<WeightTrial> trials;
    for (size_t part = 0; part < sums.size(); ++part) {
      const auto relative = [&](double squares) { return std::sqrt(squares / sizes[part]); };
      if (sizes[part] > 0)
        trials.push_back({relative(sums[part].effect), relative(sums[part].error), relative(sums[part].left)});
    }
    return trials;
  }

  // Tries them all at once, and then those of each place, which are `count` in a row. A sound model only happens to
  // have another order, and its trial leads far from the test side.
  bool blame_order(const Differences& all, size_t count) {
    for (size_t tried = 0; !all.empty() && tried <= std::min(all.size() / count, policy::most_weight_trials); ++tried) {
      const auto first = all.begin() + static_cast<ptrdiff_t>(tried == 0 ? 0 : (tried - 1) * count);
      const Differences group = tried == 0 ? all : Differences(first, first + static_cast<ptrdiff_t>(count));
      const WeightTrial trial = try_with(group);
      // A graph lists its branches in any order, and a swap that ruins them may look like a part of another fault.
      if (trial.proves_fault() || (trial.is_found() && !sides_.test_runner.side().graph)) {
        report_.faults.insert(report_.faults.begin(), fault_of(group, trial));
        report_.error_left = trial.most_left;
        return true;
      }
      if (tried == 0 && all.front()->symptom == WeightSymptom::row_order) break;
    }
    return false;
  }

  // One mistake of a converter shows in many layers, none of which need matter alone.
  bool blame_alike(const Differences& open, WeightSymptom symptom) {
    Differences group = open;
    std::erase_if(group, [&](const WeightDifference* each) { return each->symptom != symptom; });
    const WeightTrial trial = group.size() >= policy::fewest_places_of_one_fault ? try_with(group) : WeightTrial();
    if (!trial.proves_fault()) return false;
    report_.faults.insert(report_.faults.begin(), fault_of(group, trial));
    report_.error_left = trial.most_left;
    return true;
  }

  // The test side's ranges may clip most of what a huge factor does, and the reference has none. A part of the factor
  // then comes closer. That search could also fit by chance, so it is kept for what is never sound.
  WeightTrial try_alone(const WeightDifference& difference) {
    constexpr int most_searches = 3;
    WeightTrial trial = try_with({&difference});
    for (int search = 0;
         search < most_searches && difference.is_never_meant && !trial.proves_fault() && trial.effect > trial.error;
         ++search) {
      const double share = trial.share * std::max(trial.error / trial.effect, 1 / policy::cure_factor) *
                           policy::most_error_left_by_weights;
      trial = try_with({&difference}, share);
    }
    return trial;
  }

  bool blame_each(const Differences& open) {
    std::vector<std::pair<const WeightDifference*, WeightTrial>> harmful;
    for (const WeightDifference* each : std::span(open).first(std::min(open.size(), policy::most_weight_trials))) {
      const WeightTrial trial = try_alone(*each);
      if (trial.left < trial.error && trial.effect >= policy::least_fault_share * trial.error)
        harmful.emplace_back(each, trial);
    }
    if (harmful.empty()) return false;
    std::ranges::stable_sort(harmful, {}, [](const auto& each) { return each.second.left / each.second.error; });
    // A further layer is blamed only if it explains much of what those before it leave.
    Differences blamed = {harmful.front().first};
    WeightTrial together = harmful.front().second;
    std::vector<LayerFault> faults = {fault_of(blamed, together)};
    for (const auto& [difference, alone] : std::span(harmful).subspan(1)) {
      blamed.push_back(difference);
      const WeightTrial more = try_with(blamed);
      if (more.left / more.error <= policy::most_error_left_by_weights * together.left / together.error) {
        together = more;
        faults.push_back(fault_of({difference}, alone));
      } else {
        blamed.pop_back();
      }
    }
    if (!together.proves_fault()) return false;
    report_.faults.insert(report_.faults.begin(), faults.begin(), faults.end());
    report_.error_left = together.most_left;
    return true;
  }

  // A converter that moves a factor changes two layers, and one that tunes weights changes many. Where only one has
  // changed, less is asked of its trial: rounding or clipping may keep that from explaining the error.
  void blame_lone(Differences open, bool has_rescaled) {
    std::erase_if(open, [](const WeightDifference* each) {
      return each->symptom >= WeightSymptom::bias && !each->is_never_meant;
    });
    if (open.size() != 1) return;
    const WeightTrial trial = try_with(open);
    const bool needs_only_effect =
        open.front()->is_never_meant && open.front()->symptom == WeightSymptom::factors && !has_rescaled;
    // Nothing but a fault gives one layer other values and leaves all others as they were, however little that costs.
    const bool is_only_one = open.front()->symptom == WeightSymptom::other_values && report_.differing == 1 &&
                             report_.paired >= policy::fewest_layers_for_odd_one &&
                             trial.found_share() >= policy::least_found_effect_share;
    const bool is_fault =
        needs_only_effect || is_only_one ? trial.effect >= policy::least_fault_share * trial.error : trial.is_found();
    if (trial.error > 0 && is_fault) report_.faults.push_back(fault_of(open, trial));
  }

  LayerFault fault_of(const Differences& places, const std::optional<WeightTrial>& trial) const {
    const WeightDifference& first = *places.front();
    const WeightedLayer& ours = sides_.test.layers()[first.pair.test];
    const WeightedLayer& theirs = sides_.reference.layers()[first.pair.reference];
    LayerFault fault{.culprit = {.nodes = ours.nodes,
                                 .descriptions = {ours.description},
                                 .noise_ratio = first.ratio,
                                 .source = theirs.source},
                     .summary = first.text,
                     .effect = trial ? trial->effect : 0,
                     .share = trial ? trial->effect / trial->error : 0,
                     .has_symptom = true,
                     .has_weights = true,
                     .is_omission = first.symptom == WeightSymptom::bias && first.is_never_meant};
    fault.names_mistake = first.symptom == WeightSymptom::row_order || first.symptom == WeightSymptom::offset ||
                          first.symptom == WeightSymptom::swapped;
    if (const size_t more = places.size() - (first.symptom == WeightSymptom::swapped ? 2 : 1); more > 0)
      fault.summary += fmt::format(", and {} off in the same way",
                                   more == 1 ? "one more layer is" : fmt::format("{} more layers are", more));
    for (const WeightDifference* each : std::span(places).subspan(1)) {
      fault.culprit.nodes.insert(fault.culprit.nodes.end() - std::ssize(ours.nodes),
                                 sides_.test.layers()[each->pair.test].nodes.back());
    }
    std::vector<std::string> lines = {
        fmt::format("By the weights that are stored, {}.", fault.summary),
        fmt::format("In the reference it is {}.", place_text(theirs.description, theirs.source))};
    if (!trial) {
      lines.emplace_back("Any input that looks up such a row gets another answer, whether or not the samples do.");
    } else {
      lines.push_back(fmt::format("{} With {} the reference is within {} of the test side, in place of {}.",
                                  effect_text(trial->effect),
                                  trial->share < 1 ? percent_text(trial->share) + " of that change" : "those weights",
                                  percent_text(trial->left), percent_text(trial->error)));
    }
    fault.culprit.detail = join(lines, "\n");
    return fault;
  }

  WeightReport& report_;
  const WeightSides& sides_;
  std::vector<Tensors> expected_;
  std::vector<Tensors> got_;
};

}  // namespace

void blame_weights(WeightReport& report, const WeightSides& sides, const std::vector<WeightDifference>& differences,
                   WeightSymptom last_tried) {
  WeightTrials(report, sides).run(differences, last_tried);
}

}  // namespace twinrun
