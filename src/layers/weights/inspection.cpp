#include "layers/weights/inspection.h"

#include <algorithm>

#include "core/number_format.h"
#include "layers/weights/trials.h"

namespace twinrun {

WeightInspection::WeightInspection(WeightTask task) : task_(std::move(task)) {
  const auto open = [&](bool is_test) -> const WeightReader& {
    return (is_test ? test_ : reference_)
        .emplace(is_test ? task_.test : task_.reference, task_.samples.at(0), task_.settings);
  };
  // Most models have no table. An ONNX file says so at once, and any other may need a worker of its own.
  const bool is_test_first = task_.test.side().graph.has_value();
  if (std::ranges::none_of(open(is_test_first).layers(), [&](const WeightedLayer& each) { return is_wanted(each); }))
    return;
  open(!is_test_first);
  find_differences();
  std::ranges::stable_sort(differences_, {},
                           [](const WeightDifference& each) { return std::pair(each.symptom, -each.relative_error); });
}

void WeightInspection::add(const LayerWeights& ours, const std::vector<WeightPair>& pairs) {
  const size_t known = differences_.size();
  for (const WeightPair& pair : pairs) {
    const WeightedLayer& layer = test_.value().layers()[pair.test];
    if (pair.is_sole && layer.role == WeightRole::product)
      anchors_.emplace(layer.nodes.back(), reference_.value().layers()[pair.reference].nodes.back());
    const auto theirs = reference_.value().read(pair.reference);
    if (auto found = theirs ? difference_between(*theirs, ours, pair, layer.role, task_.rounding) : std::nullopt)
      differences_.push_back(std::move(*found));
  }
  const bool differs = differences_.size() > known;
  if (pairs.front().is_guess && differs) return;
  counts_.paired += 1;
  counts_.differing += differs ? 1 : 0;
  counts_.formats.emplace(find_number_format(ours.format)->name);
}

void WeightInspection::find_differences() {
  WeightReader& reference = reference_.value();
  WeightReader& test = test_.value();
  WeightIndex index;
  for (size_t layer = 0; layer < reference.layers().size(); ++layer) {
    const auto weights = is_wanted(reference.layers()[layer]) ? reference.read(layer) : std::nullopt;
    if (weights) index.add(layer, reference.layers()[layer].role, *weights);
  }
  std::vector<std::pair<size_t, Shape>> unpaired;
  for (size_t layer = 0; layer < test.layers().size(); ++layer) {
    if (!is_wanted(test.layers()[layer])) continue;
    counts_.layers += 1;
    const auto ours = test.read(layer);
    if (!ours || find_number_format(ours->format) == nullptr) continue;
    if (const auto pairs = index.partners_of(layer, test.layers()[layer].role, *ours); !pairs.empty()) {
      add(*ours, pairs);
    } else {
      unpaired.emplace_back(layer, ours->values.shape());
    }
  }
  for (const auto& [layer, shape] : unpaired) {
    auto guess = index.guess_for(layer, test.layers()[layer].role, shape);
    const auto ours = guess ? test.read(layer) : std::nullopt;
    if (!ours) continue;
    guess->is_sole = unpaired.size() == 1 && index.is_all_paired(WeightRole::product);
    add(*ours, {*guess});
  }
}

WeightReport WeightInspection::report(const std::vector<Pair>& outputs, WeightSymptom last_tried) {
  WeightReport report = counts_;
  if (reference_ && test_)
    blame_weights(report, {*reference_, *test_, task_.test, task_.samples, outputs}, differences_, last_tried);
  return report;
}

}  // namespace twinrun
