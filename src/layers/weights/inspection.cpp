#include "layers/weights/inspection.h"

#include <algorithm>
#include <future>
#include <numeric>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/number_format.h"
#include "core/progress.h"
#include "execution/memory_budget.h"
#include "execution/streaming.h"
#include "layers/weights/trials.h"

namespace twinrun {
namespace {

// Large layers are compared in pieces of this many values, which stay in the processor's cache.
constexpr size_t piece_size = 1 << 20;

// All of the layer, unless a part of it can be read.
std::optional<LayerWeights> read_at_least(WeightReader& reader, size_t layer, WeightPart (*part_of)(const Shape&)) {
  const Shape& shape = reader.layers()[layer].shape;
  if (shape.empty()) return reader.read(layer);
  auto part = reader.read(layer, part_of(shape));
  if (!part) return std::nullopt;
  // The worker can use the memory of this reply for the next only if nothing of it is kept.
  for (Tensor* each : {&part->values, &part->scales, &part->bias, &part->bias_steps, &part->fold_factors,
                       &part->fold_shifts, &part->input_factors, &part->stored_order})
    *each = copy(*each);
  return part;
}

const Shape& shape_of(const WeightedLayer& layer, const LayerWeights& read) {
  return layer.shape.empty() ? read.values.shape() : layer.shape;
}

// What only a trial can tell from a sound layer. It gives the reference all of the test layer's weights.
WeightDifference suspicion_of(const WeightPair& pair, WeightSymptom symptom, std::string text) {
  WeightDifference found{
      .pair = pair, .symptom = symptom, .text = std::move(text), .relative_error = 1, .ratio = INFINITY};
  found.rows.resize(pair.rows);
  std::iota(found.rows.begin(), found.rows.end(), 0);
  return found;
}

}  // namespace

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

bool WeightInspection::takes_turns() const {
  const auto& memory = task_.test.side().memory;
  return memory && memory->is_short() && !is_streamed(task_.reference.side());
}

// Most layers have no difference, and so never need to be held whole.
bool WeightInspection::agree_in_pieces(const WeightPair& pair) {
  const WeightedLayer& layer = test_.value().layers()[pair.test];
  if (layer.shape.empty() || reference_.value().layers()[pair.reference].shape.empty() || pair.is_as_stored ||
      takes_turns())
    return false;
  const auto columns = static_cast<size_t>(layer.shape[1]);
  // A single row would be taken for gains.
  const size_t pieces = std::max<size_t>(std::min(pair.rows * columns / piece_size, pair.rows / 2), 1);
  const auto piece = [&](size_t first_row, size_t index) {
    return WeightPart{first_row + index * pair.rows / pieces, first_row + (index + 1) * pair.rows / pieces, 1, columns};
  };
  for (size_t index = 0; index < pieces; ++index) {
    auto reading = std::async(std::launch::async,
                              [&] { return test_.value().read(pair.test, piece(pair.first_test_row, index)); });
    const auto theirs = reference_.value().read(pair.reference, piece(pair.first_reference_row, index));
    const auto ours = reading.get();
    if (!theirs || !ours || difference_between(*theirs, *ours, {.rows = ours->rows()}, layer.role, task_.rounding))
      return false;
  }
  return true;
}

void WeightInspection::add(const LayerWeights& ours, const std::vector<WeightPair>& pairs) {
  const size_t known = differences_.size();
  std::optional<LayerWeights> whole;
  for (const WeightPair& pair : pairs) {
    const WeightedLayer& layer = test_.value().layers()[pair.test];
    if (pair.is_sole && !pair.is_as_stored && layer.role == WeightRole::product)
      anchors_.emplace(layer.nodes.back(), reference_.value().layers()[pair.reference].nodes.back());
    if (agree_in_pieces(pair)) continue;
    if (!whole && shape_of(layer, ours) == ours.values.shape()) whole = ours;
    if (!whole)
      whole =
          pair.is_as_stored ? as_stored(test_.value().read(pair.test).value()) : test_.value().read(pair.test).value();
    const auto theirs = reference_.value().read(pair.reference);
    if (auto found = theirs ? difference_between(*theirs, *whole, pair, layer.role, task_.rounding) : std::nullopt)
      differences_.push_back(std::move(*found));
  }
  const bool differs = differences_.size() > known;
  if (pairs.front().is_guess && differs) return;
  for (const WeightDifference& each : std::span(differences_).subspan(known)) {
    double& ratio = counts_.ratios[test_.value().layers()[each.pair.test].nodes.back()];
    ratio = std::max(ratio, each.ratio);
  }
  counts_.paired += 1;
  counts_.differing += differs ? 1 : 0;
  counts_.formats.emplace(find_number_format(ours.format)->name);
}

// Pairs the rows in their stored order, if that is the reference's. It is right where the reference rotates
// neighbouring channels too.
bool WeightInspection::add_as_stored(size_t layer, const Shape& shape, const LayerWeights& ours, WeightIndex& index) {
  if (ours.stored_order.size() == 0) return false;
  const LayerWeights stored = as_stored(ours);
  if (index.likeness_of(shape, stored.values) <= index.likeness_of(shape, ours.values)) return false;
  std::vector<WeightPair> pairs = index.partners_of(layer, WeightRole::product, shape, stored.values);
  for (WeightPair& pair : pairs) {
    differences_.push_back(suspicion_of(pair, WeightSymptom::row_order,
                                        "Q and K are not interleaved: its rows keep the reference's order, and the "
                                        "runtime rotates neighbouring channels"));
    differences_.back().has_other_bias = ours.bias.size() > 0;
    pair.is_as_stored = true;
  }
  if (!pairs.empty()) add(stored, pairs);
  return !pairs.empty();
}

void WeightInspection::suspect_swap(const WeightPair& pair, const Shape& shape) {
  const auto last = std::exchange(last_pair_, std::pair(pair, shape));
  const auto place = [](const WeightPair& each) { return std::pair(each.reference, each.first_reference_row); };
  if (!last || last->second != shape || place(last->first) <= place(pair)) return;
  std::array pairs = {last->first, pair};
  std::swap(pairs[0].test, pairs[1].test);
  const std::vector<WeightedLayer>& layers = test_.value().layers();
  const WeightedLayer& first = layers[last->first.test];
  const WeightedLayer& second = layers[pair.test];
  // Experts share their tensor's name.
  const std::string text = first.nodes == second.nodes
                               ? fmt::format("{} and {} are swapped", first.description, second.description)
                               : fmt::format("'{}' and '{}' are swapped", first.nodes.back(), second.nodes.back());
  for (const WeightPair& each : pairs) differences_.push_back(suspicion_of(each, WeightSymptom::swapped, text));
}

void WeightInspection::find_differences() {
  WeightReader& reference = reference_.value();
  WeightReader& test = test_.value();
  WeightIndex index;
  for (size_t layer = 0; layer < reference.layers().size(); ++layer) {
    const WeightedLayer& listed = reference.layers()[layer];
    const auto weights = is_wanted(listed) ? read_at_least(reference, layer, WeightIndex::kept_of) : std::nullopt;
    if (weights) index.add(layer, listed.role, shape_of(listed, *weights), weights->values);
  }
  std::vector<std::pair<size_t, Shape>> unpaired;
  std::vector<size_t> wanted;
  for (size_t layer = 0; layer < test.layers().size(); ++layer) {
    if (is_wanted(test.layers()[layer])) wanted.push_back(layer);
  }
  counts_.layers = wanted.size();
  const auto start_reading = [&](size_t place, bool at_once) {
    return std::async(at_once ? std::launch::async : std::launch::deferred, [&, place] {
      return place < wanted.size() ? read_at_least(test, wanted[place], WeightIndex::needed_of) : std::nullopt;
    });
  };
  auto next = start_reading(0, false);
  for (size_t place = 0; place < wanted.size(); ++place) {
    if (!task_.reads_only_tables)
      report_progress(task_.settings.progress, "Checking the weights", place, wanted.size());
    const size_t layer = wanted[place];
    const auto ours = next.get();
    // The next layer is dequantized while this one is compared, unless more of this one is still to be read.
    next = start_reading(place + 1, test.layers()[layer].shape.empty() && !takes_turns());
    if (!ours || find_number_format(ours->format) == nullptr) continue;
    const Shape& shape = shape_of(test.layers()[layer], *ours);
    if (add_as_stored(layer, shape, *ours, index)) continue;
    if (const auto pairs = index.partners_of(layer, test.layers()[layer].role, shape, ours->values); !pairs.empty()) {
      add(*ours, pairs);
      if (pairs.front().is_sole && pairs.front().rows == ours->rows() &&
          test.layers()[layer].role == WeightRole::product)
        suspect_swap(pairs.front(), shape);
    } else {
      unpaired.emplace_back(layer, shape);
    }
  }
  for (const auto& [layer, shape] : unpaired) {
    auto guess = index.guess_for(layer, test.layers()[layer].role, shape);
    const auto ours = guess ? test.read(layer) : std::nullopt;
    if (!ours) continue;
    guess->is_sole = unpaired.size() == 1 && index.unpaired(WeightRole::product).empty();
    add(*ours, {*guess});
  }
  for (const size_t layer :
       counts_.paired == counts_.layers ? index.unpaired(WeightRole::product) : std::vector<size_t>())
    counts_.missing.push_back(reference.layers()[layer].nodes.back());
}

WeightReport WeightInspection::report(const std::vector<Pair>& outputs, WeightSymptom last_tried) {
  WeightReport report = counts_;
  if (reference_ && test_)
    blame_weights(report, {*reference_, *test_, task_.test, task_.samples, outputs}, differences_, last_tried);
  return report;
}

}  // namespace twinrun
