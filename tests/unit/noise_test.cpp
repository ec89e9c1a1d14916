#include "common/noise.h"

#include "metrics/statistics.h"
#include "unit/support.h"

namespace twinrun {
namespace {

Tensor perturbed(const Tensor& values, const Rounding& rounding, const NoiseSite& site = {}) {
  Tensor result = Tensor::empty(values.dtype(), values.shape());
  perturb(values, rounding, site, result);
  return result;
}

TEST(Perturb, MovesEachElementByUpToOneUnit) {
  const Tensor values = normal({10'000});
  const Statistics found = statistics(values, perturbed(values, make_rounding(Precision::bf16, 0)));
  EXPECT_LE(found.max_rel_error, 1.001 * 0x1p-8);
  EXPECT_NEAR(found.relative_l2(), 0x1p-8 / std::sqrt(3), 1e-4);
}

TEST(Perturb, DependsOnSeedAndSiteAlone) {
  const Tensor values = normal({100});
  const Tensor first = perturbed(values, make_rounding(Precision::fp16, 0));
  EXPECT_TRUE(identical(first, perturbed(values, make_rounding(Precision::fp16, 0))));
  EXPECT_FALSE(identical(first, perturbed(values, make_rounding(Precision::fp16, 1))));
  EXPECT_FALSE(identical(first, perturbed(values, make_rounding(Precision::fp16, 0), {.id = 1})));
}

TEST(Perturb, LeavesWhatRoundingLeaves) {
  const Rounding rounding = make_rounding(Precision::bf16, 0);
  for (const Tensor& exact :
       {floats({0, 1, 17, -200}), astype(floats({5, 6}), DType::int64), floats({0, INFINITY, -INFINITY})}) {
    EXPECT_TRUE(identical(exact, perturbed(exact, rounding)));
  }
  EXPECT_TRUE(identical(normal({50}), perturbed(normal({50}), {})));
}

TEST(Perturb, LeavesWholeNumbersAmongOthers) {
  const Tensor moved = perturbed(floats({-1, 0.3, 3}), make_rounding(Precision::bf16, 0));
  EXPECT_THAT(to_doubles(moved), ElementsAre(-1, testing::Ne(0.3F), 3));
}

TEST(Perturb, ImitatesOverflow) {
  const Tensor values = floats({1.5, 7e4, -7e4});
  EXPECT_THAT(to_doubles(perturbed(values, {.overflow = 1})), ElementsAre(1.5, INFINITY, -INFINITY));
  EXPECT_THAT(to_doubles(perturbed(values, {.overflow = 2})), ElementsAre(1.5, 65504, -65504));
}

}  // namespace
}  // namespace twinrun
