// Nearest neighbours among embeddings.
#pragma once

#include <span>
#include <vector>

namespace twinrun {

using Embedding = std::vector<float>;

// Scaled to length 1. A vector of zeros becomes NaN.
Embedding unit_vector(std::span<const float> values);
// The cosine of two unit vectors of the same size.
double unit_cosine(const Embedding& a, const Embedding& b);

// For each unit vector, the sorted places of the `count` nearest others among the first `pool`. Of equally near ones
// the earlier wins. A vector that holds NaN has no neighbours, and is none.
std::vector<std::vector<size_t>> nearest_neighbours(const std::vector<Embedding>& vectors, size_t count, size_t pool);

}  // namespace twinrun
