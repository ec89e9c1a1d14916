// Solves the assignment problem when most pairs of a row and a column are impossible.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace twinrun {

struct Candidate {
  size_t column = 0;
  double weight = 0;
};

// Returns each row's column, if it gets one, such that no column is used twice and the total weight is largest. The
// time depends on how many candidates compete for a column, not on rows times columns.
std::vector<std::optional<size_t>> assign(const std::vector<std::vector<Candidate>>& rows, size_t columns);

}  // namespace twinrun
