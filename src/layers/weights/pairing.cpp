#include "layers/weights/pairing.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr size_t most_compared_columns = 128;
constexpr size_t most_kept_values = 1 << 15;
// No converter joins more layers than this into one.
constexpr size_t most_joined_layers = 16;

// The part's values, out of those of all rows.
Tensor part_of(const Tensor& values, const WeightPart& part) {
  const auto step = static_cast<int64_t>(part.step);
  const std::vector<int64_t> strides = {step * values.shape()[1] * int64_t{sizeof(float)}, sizeof(float)};
  return Tensor::copy_of(DType::float32, {(values.shape()[0] + step - 1) / step, static_cast<int64_t>(part.columns)},
                         values.data(), strides);
}

// The mean size of the correlation, over evenly spaced rows that vary on both sides. `reference` has every `step`th.
double row_likeness(const Tensor& test, const Tensor& reference, size_t step, const WeightPair& pair) {
  const auto columns = static_cast<size_t>(test.shape()[1]);
  const auto n = static_cast<double>(columns);
  const size_t first = (pair.first_reference_row + step - 1) / step;
  const size_t end = (pair.first_reference_row + pair.rows + step - 1) / step;
  double sum = 0;
  double count = 0;
  for (size_t kept = first; kept < end; kept += (end - first) * columns / policy::trace_sample_size + 1) {
    const size_t row = pair.first_test_row + kept * step - pair.first_reference_row;
    const auto ours = test.values<float>().subspan(row * columns, columns);
    const auto theirs = reference.values<float>().subspan(kept * columns, columns);
    double x = 0, y = 0, xx = 0, xy = 0, yy = 0;
    for (size_t i = 0; i < columns; ++i) {
      const double a = theirs[i];
      const double b = ours[i];
      std::tie(x, y, xx, xy, yy) = std::tuple(x + a, y + b, xx + a * a, xy + a * b, yy + b * b);
    }
    const double correlation = (xy - x * y / n) / std::sqrt((xx - x * x / n) * (yy - y * y / n));
    if (!std::isfinite(correlation)) continue;
    sum += std::min(std::abs(correlation), 1.0);
    count += 1;
  }
  return count > 0 ? sum / count : 0;
}

}  // namespace

LayerWeights as_stored(LayerWeights weights) {
  const std::span<const float> stored = weights.stored_order.values<float>();
  const std::vector<int64_t> order(stored.begin(), stored.end());
  for (Tensor* each : {&weights.values, &weights.scales, &weights.bias}) {
    if (each->size() > 0) *each = take(*each, 0, order);
  }
  return weights;
}

WeightPart WeightIndex::needed_of(const Shape& shape) {
  return {0, static_cast<size_t>(shape[0]), 1, std::min(static_cast<size_t>(shape[1]), most_compared_columns)};
}

WeightPart WeightIndex::kept_of(const Shape& shape) {
  WeightPart part = needed_of(shape);
  part.step = part.end * part.columns / most_kept_values + 1;
  return part;
}

void WeightIndex::add(size_t layer, WeightRole role, const Shape& shape, const Tensor& values) {
  entries_.push_back(
      {layer, role, shape, values.shape()[0] == shape[0] ? part_of(values, kept_of(shape)) : copy(values)});
}

std::vector<WeightPair> WeightIndex::partners_of(size_t layer, WeightRole role, const Shape& shape,
                                                 const Tensor& values) {
  // Equal weights may serve several layers, as a table does that is tied to the head. These settle such ties.
  constexpr double for_same_role = 2e-4;
  constexpr double for_unpaired = 1e-4;
  constexpr double clear_lead = 0.05;
  const Tensor ours = part_of(values, needed_of(shape));
  const auto our_rows = static_cast<size_t>(shape[0]);
  std::vector<WeightPair> pairs;
  for (size_t row = 0; row < our_rows && std::cmp_greater_equal(shape[1], policy::fewest_values_to_align);
       row += pairs.back().rows) {
    Entry* partner = nullptr;
    WeightPair best;
    double best_likeness = policy::least_weight_likeness;
    std::multiset<double, std::greater<>> of_same_role;
    for (Entry& entry : entries_) {
      const auto rows = static_cast<size_t>(entry.shape[0]);
      const size_t left = our_rows - row;
      if (entry.shape[1] != shape[1] || (entry.role == WeightRole::gains) != (role == WeightRole::gains) ||
          std::max(rows, our_rows) > most_joined_layers * std::min(rows, our_rows))
        continue;
      for (size_t first = 0; first == 0 || (row == 0 && first + left <= rows); first += left) {
        const WeightPair pair{layer, entry.layer, row, first, std::min(left, rows - first)};
        const double likeness = row_likeness(ours, entry.kept, kept_of(entry.shape).step, pair) +
                                (entry.role == role ? for_same_role : 0) + (entry.is_paired ? 0 : for_unpaired);
        if (entry.role == role) of_same_role.insert(likeness);
        if (likeness > best_likeness) std::tie(partner, best, best_likeness) = std::tuple(&entry, pair, likeness);
      }
    }
    if (partner == nullptr) break;
    partner->is_paired = true;
    best.is_sole = partner->role == role &&
                   (of_same_role.size() < 2 || *std::next(of_same_role.begin()) < best_likeness - clear_lead);
    pairs.push_back(best);
  }
  return pairs;
}

double WeightIndex::likeness_of(const Shape& shape, const Tensor& values) const {
  const Tensor ours = part_of(values, needed_of(shape));
  double best = 0;
  for (const Entry& entry : entries_) {
    if (entry.shape == shape)
      best = std::max(
          best, row_likeness(ours, entry.kept, kept_of(shape).step, {.rows = static_cast<size_t>(entry.shape[0])}));
  }
  return best;
}

std::vector<size_t> WeightIndex::unpaired(WeightRole role) const {
  std::vector<size_t> layers;
  for (const Entry& entry : entries_) {
    if (!entry.is_paired && entry.role == role) layers.push_back(entry.layer);
  }
  return layers;
}

std::optional<WeightPair> WeightIndex::guess_for(size_t layer, WeightRole role, const Shape& shape) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return !entry.is_paired && entry.role == role && entry.shape == shape; });
  if (found == entries_.end()) return std::nullopt;
  found->is_paired = true;
  return WeightPair{layer, found->layer, 0, 0, static_cast<size_t>(shape[0]), false, true};
}

}  // namespace twinrun
