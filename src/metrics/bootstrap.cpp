#include "metrics/bootstrap.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "core/random.h"

namespace twinrun {

double quantile(std::span<const double> sorted, double share) {
  const double rank = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(rank);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], rank - std::floor(rank));
}

std::vector<std::vector<Interval>> paired_intervals(const std::vector<Scorer>& scorers, size_t samples, size_t draws,
                                                    uint64_t seed) {
  constexpr double low_quantile = 0.025;
  constexpr double high_quantile = 0.975;
  if (scorers.size() < 2) return {};
  std::vector<std::vector<std::vector<double>>> values(samples > 1 ? draws : 0);
  parallel_for(values.size(), [&](size_t draw) {
    Random random(Random(Random(seed).next() + draw).next());
    std::vector<uint32_t> weights(samples);
    for (size_t i = 0; i < samples; ++i) ++weights[random.next() % samples];
    for (const Scorer& scorer : scorers) values[draw].push_back(scorer.values(weights));
  });
  const std::vector<std::string>& first = scorers.front().names;
  std::vector<std::vector<Interval>> intervals(scorers.size() - 1);
  for (size_t set = 1; set < scorers.size(); ++set) {
    for (size_t metric = 0; metric < scorers[set].names.size(); ++metric) {
      const auto base = static_cast<size_t>(std::ranges::find(first, scorers[set].names[metric]) - first.begin());
      std::vector<double> differences;
      for (const auto& drawn : values) {
        const double difference = base < first.size() ? drawn[set][metric] - drawn[0][base] : NAN;
        if (!std::isnan(difference)) differences.push_back(difference);
      }
      std::ranges::sort(differences);
      intervals[set - 1].push_back(
          differences.empty() ? Interval{NAN, NAN}
                              : Interval{quantile(differences, low_quantile), quantile(differences, high_quantile)});
    }
  }
  return intervals;
}

}  // namespace twinrun
