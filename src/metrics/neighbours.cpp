#include "metrics/neighbours.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/parallel.h"

namespace twinrun {

Embedding unit_vector(std::span<const float> values) {
  Embedding unit(values.begin(), values.end());
  const double length = std::sqrt(unit_cosine(unit, unit));
  for (float& value : unit) value = static_cast<float>(value / length);
  return unit;
}

double unit_cosine(const Embedding& a, const Embedding& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

std::vector<std::vector<size_t>> nearest_neighbours(const std::vector<Embedding>& vectors, size_t count, size_t pool) {
  std::vector<std::vector<size_t>> neighbours(vectors.size());
  parallel_for(vectors.size(), [&](size_t own) {
    std::vector<std::pair<double, size_t>> others;
    for (size_t other = 0; other < std::min(pool, vectors.size()); ++other) {
      const double cosine = unit_cosine(vectors[own], vectors[other]);
      if (other != own && !std::isnan(cosine)) others.emplace_back(-cosine, other);
    }
    const auto end = others.begin() + static_cast<ptrdiff_t>(std::min(count, others.size()));
    std::partial_sort(others.begin(), end, others.end());
    for (auto other = others.begin(); other != end; ++other) neighbours[own].push_back(other->second);
    std::ranges::sort(neighbours[own]);
  });
  return neighbours;
}

}  // namespace twinrun
