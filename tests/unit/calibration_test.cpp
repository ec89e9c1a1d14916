// Histograms, intervals of medians, and the search for the layers to return to float.
#include <algorithm>
#include <numeric>

#include <gmock/gmock.h>

#include "core/random.h"
#include "metrics/histogram.h"
#include "metrics/timing.h"
#include "quantization/search.h"

namespace twinrun {
namespace {

using testing::ElementsAre;

std::vector<float> normal_values(size_t count) {
  Random random(1);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.normal());
  return values;
}

TEST(Histogram, GivesThePercentilesOfSortedValuesInAnyOrderOfArrival) {
  std::vector<float> values = normal_values(100'000);
  Histogram whole;
  whole.add(values);
  std::ranges::sort(values);
  Histogram pieces;
  for (size_t first = 0; first < values.size(); first += 5000) pieces.add(std::span(values).subspan(first, 5000));
  EXPECT_THAT(whole.extremes(), ElementsAre(values.front(), values.back()));
  EXPECT_EQ(whole.percentile(99), pieces.percentile(99));
  EXPECT_NEAR(whole.percentile(99)[0], values[1000], 0.01);
  EXPECT_NEAR(whole.percentile(99)[1], values[99'000], 0.01);
}

TEST(Histogram, FindsTheKnownBestRangeOfANormalDistribution) {
  Histogram histogram;
  histogram.add(normal_values(2'000'000));
  // For 256 even steps it is 3.92 standard deviations.
  EXPECT_NEAR(histogram.least_squares()[0], -3.92, 0.2);
  EXPECT_NEAR(histogram.least_squares()[1], 3.92, 0.2);
}

TEST(Histogram, EntropyLeavesOutALoneOutlier) {
  Histogram histogram;
  histogram.add(normal_values(100'000));
  histogram.add(std::array{60.0F});
  EXPECT_THAT(histogram.least_divergence()[1], testing::AllOf(testing::Gt(3), testing::Lt(10)));
}

TEST(Histogram, TakesConstantHugeAndBadValues) {
  for (const float value : {0.0F, -0.0F, 2.5F, -1e-40F, 3e38F}) {
    Histogram histogram;
    histogram.add(std::array{value, NAN, value, -INFINITY});
    EXPECT_EQ(histogram.not_finite(), 2);
    for (const auto& span :
         {histogram.extremes(), histogram.percentile(99), histogram.least_squares(), histogram.least_divergence()})
      EXPECT_THAT(span, ElementsAre(value, value));
  }
  EXPECT_THAT(Histogram().least_divergence(), ElementsAre(0, 0));
}

TEST(MedianInterval, HasTheRanksOfTheBinomialTables) {
  const auto of_ranks = [](size_t count) {
    std::vector<double> ranks(count);
    std::iota(ranks.rbegin(), ranks.rend(), 1);
    const Interval interval = median_interval(ranks);
    return std::array{interval.low, interval.high};
  };
  EXPECT_THAT(of_ranks(5), ElementsAre(testing::IsNan(), testing::IsNan()));
  EXPECT_THAT(of_ranks(6), ElementsAre(1, 6));
  EXPECT_THAT(of_ranks(20), ElementsAre(6, 15));
  EXPECT_THAT(of_ranks(100), ElementsAre(40, 61));
}

TEST(FewestToRevert, FindsTheNeededLayersInFewTries) {
  std::vector<size_t> ranked(200);
  std::iota(ranked.begin(), ranked.end(), 0);
  for (const Reverted& needed : {Reverted{0}, Reverted{1}, Reverted{0, 2, 5}, Reverted{3, 6}}) {
    size_t tries = 0;
    const auto is_enough = [&](const Reverted& tried) {
      ++tries;
      return std::ranges::includes(tried, needed);
    };
    EXPECT_EQ(fewest_to_revert(ranked, 199, is_enough), needed);
    EXPECT_LE(tries, 12);
  }
  EXPECT_EQ(fewest_to_revert(ranked, 199, [](const Reverted& tried) { return tried.contains(199); }), std::nullopt);
  EXPECT_EQ(fewest_to_revert({7}, 0, [](const Reverted&) { return true; }), std::nullopt);
}

}  // namespace
}  // namespace twinrun
