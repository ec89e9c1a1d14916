#include "metrics/assignment.h"

#include <cmath>
#include <queue>
#include <tuple>
#include <utility>

namespace twinrun {
namespace {

// The Hungarian method for sparse weights. It adds one row at a time along the cheapest augmenting path, which
// Dijkstra's search finds because the columns' prices keep all costs non-negative. Each row has an extra column of its
// own that stands for "unassigned".
class Solver {
 public:
  Solver(const std::vector<std::vector<Candidate>>& rows, size_t columns)
      : rows_(rows), real_columns_(columns), columns_(columns + rows.size()), held_(rows.size()) {}

  void add(size_t row) {
    offer_all(row, 0);
    const size_t end = nearest_free_column();
    const double length = columns_[end].distance;
    for (size_t column = end;;) {
      const size_t taker = columns_[column].reached_by;
      const size_t freed = held_[taker].column;
      held_[taker] = {column, columns_[column].weight};
      columns_[column].owner = taker;
      if (taker == row) break;
      column = freed;
    }
    for (const size_t index : touched_) {
      Column& column = columns_[index];
      if (column.settled) column.price += length - column.distance;
      column.distance = INFINITY;
      column.settled = false;
    }
    touched_.clear();
    frontier_ = {};
  }

  std::optional<size_t> column_of(size_t row) const {
    return held_[row].column < real_columns_ ? std::optional(held_[row].column) : std::nullopt;
  }

 private:
  struct Column {
    double price = 0;
    std::optional<size_t> owner;
    // These fields belong to the search in progress.
    double distance = INFINITY;
    bool settled = false;
    size_t reached_by = 0;
    double weight = 0;
  };

  void offer(size_t row, const Candidate& candidate, double base) {
    Column& column = columns_[candidate.column];
    const double distance = base + column.price - candidate.weight;
    if (column.settled || distance >= column.distance) return;
    if (std::isinf(column.distance)) touched_.push_back(candidate.column);
    column.distance = distance;
    column.reached_by = row;
    column.weight = candidate.weight;
    // At equal distance a free column sorts first, which ends the search early.
    frontier_.emplace(distance, column.owner.has_value(), candidate.column);
  }

  void offer_all(size_t row, double base) {
    for (const Candidate& candidate : rows_[row]) offer(row, candidate, base);
    offer(row, {real_columns_ + row, 0}, base);
  }

  size_t nearest_free_column() {
    for (;;) {
      const size_t index = std::get<2>(frontier_.top());
      frontier_.pop();
      Column& column = columns_[index];
      if (!column.owner) return index;
      if (!std::exchange(column.settled, true))
        offer_all(*column.owner, column.distance + held_[*column.owner].weight - column.price);
    }
  }

  using Entry = std::tuple<double, bool, size_t>;
  const std::vector<std::vector<Candidate>>& rows_;
  size_t real_columns_;
  std::vector<Column> columns_;
  std::vector<Candidate> held_;
  std::vector<size_t> touched_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> frontier_;
};

}  // namespace

std::vector<std::optional<size_t>> assign(const std::vector<std::vector<Candidate>>& rows, size_t columns) {
  Solver solver(rows, columns);
  for (size_t row = 0; row < rows.size(); ++row) solver.add(row);
  std::vector<std::optional<size_t>> chosen(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) chosen[row] = solver.column_of(row);
  return chosen;
}

}  // namespace twinrun
