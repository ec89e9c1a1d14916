#include "metrics/statistics.h"

#include <hwy/targets.h>

#include "metrics/weight_sums.h"
#include "unit/support.h"

namespace twinrun {
namespace {

// The definition, one element at a time.
Statistics scalar_statistics(const Tensor& reference, const Tensor& test, const Bounds& bounds) {
  Statistics s{.count = reference.size()};
  for (size_t i = 0; i < s.count; ++i) {
    const double r = item(reference, i);
    const double t = item(test, i);
    if (!std::isfinite(r) || !std::isfinite(t)) {
      const bool equal = r == t || (std::isnan(r) && std::isnan(t));
      ++(equal ? s.nonfinite_equal : s.nonfinite_unequal);
      s.out_of_bounds += equal ? 0 : 1;
      continue;
    }
    const double error = std::abs(t - r);
    s.error_squares += error * error;
    s.reference_squares += r * r;
    s.test_squares += t * t;
    s.reference_min = std::min(s.reference_min, r);
    s.reference_max = std::max(s.reference_max, r);
    if (error > s.max_abs_error) std::tie(s.max_abs_error, s.max_abs_index) = std::pair(error, i);
    if (r != 0 && error / std::abs(r) > s.max_rel_error)
      std::tie(s.max_rel_error, s.max_rel_index) = std::pair(error / std::abs(r), i);
    s.out_of_bounds += error > bounds.atol + bounds.rtol * std::abs(r) ? 1 : 0;
  }
  return s;
}

void expect_as_scalar(const Tensor& reference, const Tensor& test) {
  const Bounds bounds{.atol = 0x1p-7, .rtol = 0x1p-9};
  const Statistics got = statistics(reference, test, bounds);
  const Statistics expected = scalar_statistics(reference, test, bounds);
  for (const auto sum : {&Statistics::error_squares, &Statistics::reference_squares, &Statistics::test_squares}) {
    EXPECT_NEAR(got.*sum, expected.*sum, 1e-12 * expected.*sum);
  }
  for (const auto extreme : {&Statistics::max_abs_error, &Statistics::max_rel_error, &Statistics::reference_min,
                             &Statistics::reference_max}) {
    EXPECT_EQ(got.*extreme, expected.*extreme);
  }
  for (const auto count : {&Statistics::max_abs_index, &Statistics::max_rel_index, &Statistics::out_of_bounds,
                           &Statistics::nonfinite_equal, &Statistics::nonfinite_unequal}) {
    EXPECT_EQ(got.*count, expected.*count);
  }
}

TEST(Statistics, EveryInstructionSetAgreesWithTheScalarDefinition) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int64_t size : {0, 1, 63, 64, 65, 4096, 10'001}) {
      SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << ", " << size << " elements");
      const Tensor reference = changed(normal({size}), [](double value, size_t i) { return i % 7 == 0 ? 0 : value; });
      const Tensor noise = normal({size}, 1);
      const Tensor test = changed(reference, [&](double value, size_t i) { return value + item(noise, i) / 100; });
      expect_as_scalar(reference, test);
      expect_as_scalar(changed(reference, [](double value, size_t i) { return i % 5000 == 60 ? NAN : value; }),
                       changed(test, [](double value, size_t i) {
                         return i == 60 ? NAN : i == 9000 ? INFINITY : value;
                       }));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(WeightSums, EveryInstructionSetReadsAllValuesAndNoMore) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const size_t size : {1, 3, 32, 37}) {
      SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << ", " << size << " elements");
      std::vector<float> values(2 * size, 1);
      values[size - 1] = -3;
      values.back() = 5;
      std::vector<float> peaks(2);
      block_peaks(values, size, peaks);
      EXPECT_EQ(peaks, (std::vector<float>{3, 5}));
      const SquareSums sums = square_sums(std::vector<float>(size, 1), values, 2);
      EXPECT_EQ(sums.error, 16);
      EXPECT_EQ(sums.size, 4 * (size - 1) + 9);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Statistics, TakesEveryType) {
  const Tensor values = changed(normal({200}), [](double value, size_t) { return std::abs(value) * 20; });
  for (int dtype = 0; dtype <= static_cast<int>(DType::boolean); ++dtype)
    expect_as_scalar(values, astype(values, static_cast<DType>(dtype)));
}

TEST(Statistics, HugeValuesDoNotOverflowTheSums) {
  const Tensor huge = floats(std::vector<double>(128, 3e38));
  expect_as_scalar(huge, changed(huge, [](double value, size_t) { return -value; }));
}

TEST(Statistics, TellsNeighbouringLargeIntegersApart) {
  const int64_t a = 1LL << 62;
  const int64_t b = a + 1;
  EXPECT_EQ(statistics(Tensor::copy_of(DType::int64, {}, &a), Tensor::copy_of(DType::int64, {}, &b), {.atol = 0})
                .out_of_bounds,
            1);
}

TEST(Statistics, DerivedFigures) {
  const Statistics found = statistics(floats({3, 4}), floats({4, 3}));
  EXPECT_NEAR(found.cosine(), 24.0 / 25, 1e-12);
  EXPECT_NEAR(found.snr_db(), 10 * std::log10(25.0 / 2), 1e-12);
  EXPECT_EQ(top1_changes(floats({3, 4, 1, 0}).reshape({2, 2}), floats({4, 3, 2, 0}).reshape({2, 2})), 1);
}

}  // namespace
}  // namespace twinrun
