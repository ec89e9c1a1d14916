#include "layers/weights/pairing.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr int64_t most_compared_columns = 128;
// No converter joins more layers than this into one.
constexpr size_t most_joined_layers = 16;

Tensor first_columns_of(const Tensor& values) {
  const std::vector<int64_t> strides = {values.shape()[1] * int64_t{sizeof(float)}, sizeof(float)};
  return Tensor::copy_of(DType::float32, {values.shape()[0], std::min(values.shape()[1], most_compared_columns)},
                         values.data(), strides);
}

// The mean size of the correlation, over evenly spaced rows that vary on both sides.
double row_likeness(const Tensor& test, const Tensor& reference, const WeightPair& pair) {
  const auto columns = static_cast<size_t>(test.shape()[1]);
  const auto n = static_cast<double>(columns);
  double sum = 0;
  double count = 0;
  for (size_t row = 0; row < pair.rows; row += pair.rows * columns / policy::trace_sample_size + 1) {
    const auto ours = test.values<float>().subspan((pair.first_test_row + row) * columns, columns);
    const auto theirs = reference.values<float>().subspan((pair.first_reference_row + row) * columns, columns);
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

void WeightIndex::add(size_t layer, WeightRole role, const LayerWeights& weights) {
  entries_.push_back({layer, role, weights.values.shape(), first_columns_of(weights.values)});
}

std::vector<WeightPair> WeightIndex::partners_of(size_t layer, WeightRole role, const LayerWeights& weights) {
  // Equal weights may serve several layers, as a table does that is tied to the head. These settle such ties.
  constexpr double for_same_role = 2e-4;
  constexpr double for_unpaired = 1e-4;
  constexpr double clear_lead = 0.05;
  const Tensor ours = first_columns_of(weights.values);
  std::vector<WeightPair> pairs;
  for (size_t row = 0; row < weights.rows() && weights.columns() >= policy::fewest_values_to_align;
       row += pairs.back().rows) {
    Entry* partner = nullptr;
    WeightPair best;
    double best_likeness = policy::least_weight_likeness;
    std::multiset<double, std::greater<>> of_same_role;
    for (Entry& entry : entries_) {
      const auto rows = static_cast<size_t>(entry.shape[0]);
      const size_t left = weights.rows() - row;
      if (entry.shape[1] != weights.values.shape()[1] ||
          (entry.role == WeightRole::gains) != (role == WeightRole::gains) ||
          std::max(rows, weights.rows()) > most_joined_layers * std::min(rows, weights.rows()))
        continue;
      for (size_t first = 0; first == 0 || (row == 0 && first + left <= rows); first += left) {
        const WeightPair pair{layer, entry.layer, row, first, std::min(left, rows - first)};
        const double likeness = row_likeness(ours, entry.first_columns, pair) +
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

double WeightIndex::likeness_of(const Tensor& values) const {
  const Tensor ours = first_columns_of(values);
  double best = 0;
  for (const Entry& entry : entries_) {
    if (entry.shape == values.shape())
      best = std::max(best, row_likeness(ours, entry.first_columns, {.rows = static_cast<size_t>(entry.shape[0])}));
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
