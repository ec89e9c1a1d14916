#include "metrics/classes.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace twinrun {
namespace {

bool has_nan(std::span<const float> scores) {
  return std::ranges::any_of(scores, [](float score) { return std::isnan(score); });
}

}  // namespace

std::optional<int64_t> best_class(std::span<const float> scores) {
  if (has_nan(scores)) return std::nullopt;
  // Unlike max_element, this has no branch that depends on the scores.
  float highest = -INFINITY;
  for (const float score : scores) highest = std::max(highest, score);
  return std::ranges::find(scores, highest) - scores.begin();
}

uint32_t rank_of(std::span<const float> scores, size_t label) {
  if (has_nan(scores)) return UINT32_MAX;
  uint32_t rank = 0;
  for (size_t i = 0; i < scores.size(); ++i)
    rank += (i < label ? scores[i] >= scores[label] : scores[i] > scores[label]) ? 1 : 0;
  return rank;
}

void softmax(std::span<float> scores) {
  const float highest = std::ranges::max(scores);
  double sum = 0;
  for (float& score : scores) sum += score = std::exp(score - highest);
  for (float& score : scores) score = static_cast<float>(score / sum);
}

bool are_probabilities(std::span<const float> scores) {
  // This is wide enough for the sum of probabilities that were rounded to bf16.
  constexpr double tolerance = 0.01;
  return std::ranges::min(scores) >= 0 && std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < tolerance;
}

double weighted_share(std::span<const std::array<double, 2>> parts_and_wholes, Weights weights) {
  std::array<double, 2> sums{};
  for (size_t i = 0; i < weights.size(); ++i)
    sums = {sums[0] + weights[i] * parts_and_wholes[i][0], sums[1] + weights[i] * parts_and_wholes[i][1]};
  return sums[1] > 0 ? sums[0] / sums[1] : NAN;
}

double mcnemar_p(size_t lost, size_t gained) {
  const auto count = static_cast<double>(lost + gained);
  double log_chance = -count * std::numbers::ln2;
  double tail = 0;
  for (size_t k = 0; k <= std::min(lost, gained); ++k) {
    tail += std::exp(log_chance);
    log_chance += std::log((count - static_cast<double>(k)) / static_cast<double>(k + 1));
  }
  return std::min(1.0, 2 * tail);
}

std::vector<ClassCounts> class_counts(std::span<const Cell> cells, Weights weights) {
  std::vector<ClassCounts> counts;
  for (const Cell& cell : cells) {
    const double count = 1.0 * cell.count * weights[cell.sample];
    if (std::max(cell.label, cell.predicted) >= std::ssize(counts))
      counts.resize(static_cast<size_t>(std::max(cell.label, cell.predicted)) + 1);
    counts[static_cast<size_t>(cell.label)].labelled += count;
    if (cell.predicted >= 0) counts[static_cast<size_t>(cell.predicted)].predicted += count;
    if (cell.predicted == cell.label) counts[static_cast<size_t>(cell.label)].right += count;
  }
  return counts;
}

double average_precision(std::span<const Ranked> ranked, Weights weights) {
  uint64_t seen = 0;
  uint64_t found = 0;
  uint64_t found_before = 0;
  double sum = 0;
  for (size_t i = 0; i < ranked.size(); ++i) {
    seen += weights[ranked[i].sample];
    found += ranked[i].positive * weights[ranked[i].sample];
    if (found == found_before || (i + 1 < ranked.size() && ranked[i + 1].score == ranked[i].score)) continue;
    sum += static_cast<double>(found - found_before) * static_cast<double>(found) / static_cast<double>(seen);
    found_before = found;
  }
  return found > 0 ? sum / static_cast<double>(found) : NAN;
}

double mean_of_defined(std::span<const double> values) {
  double sum = 0;
  double count = 0;
  for (const double value : values) {
    if (!std::isnan(value)) sum += value, ++count;
  }
  return count > 0 ? sum / count : NAN;
}

}  // namespace twinrun
