#include "core/rounding.h"
#include "passes/check_accumulator.h"
#include "unit/support.h"

namespace twinrun {
namespace {

// As if a run had moved each element by up to one rounding.
Noise noise_of(const Tensor& reference, Precision precision) {
  Random random(1);
  const Tensor moved = changed(astype(reference, DType::float64), [&](double value, size_t) {
    return value * (1 + rounding_unit(precision) * (2 * random.uniform() - 1));
  });
  return Noise(precision, {{"y", error_profile(reference, reference, moved)}});
}

bool passes(const Tensor& reference, const Tensor& test, const MatchRule& rule = {}) {
  Noise noise = noise_of(reference, rule.precision);
  return judge({"y", reference}, test, noise, rule).passed;
}

Check check_of(const std::vector<std::pair<Tensor, Tensor>>& samples, Precision precision = Precision::fp32) {
  CheckAccumulator accumulator(CheckKind::as_configured, {precision});
  for (size_t i = 0; i < samples.size(); ++i) {
    Noise noise(precision);
    const Sample sample = {std::to_string(i), {{"x", floats({static_cast<double>(i)})}}};
    accumulator.add(i, sample, {{"y", samples[i].first}}, {{"y", samples[i].second}}, noise);
  }
  return accumulator.finish();
}

TEST(Judge, RoundingPassesOnlyAtItsOwnPrecision) {
  const Tensor reference = normal({1000});
  const Tensor rounded = astype(astype(reference, DType::float16), DType::float32);
  EXPECT_TRUE(passes(reference, rounded, {Precision::fp16}));
  EXPECT_FALSE(passes(reference, rounded));
  EXPECT_FALSE(passes(reference, astype(reference, DType::float16))) << "a narrower output must not widen the bound";
}

TEST(Judge, OneWrongElementIsNotDrowned) {
  const Tensor reference = normal({1'000'000});
  EXPECT_FALSE(passes(reference,
                      changed(reference, [](double value, size_t i) { return i == 777 ? value + 0.05 : value; }),
                      {Precision::fp16}));
}

TEST(Judge, LargeElementsDoNotHideErrorsInSmallOnes) {
  const Tensor masked = changed(normal({1000}), [](double value, size_t i) { return i < 3 ? value : -1e9; });
  EXPECT_FALSE(passes(masked, changed(masked, [](double value, size_t i) { return i == 1 ? value + 0.01 : value; })));
}

TEST(Judge, AFewWildElementsInTheNoiseDoNotHideAnErrorInAll) {
  const Tensor reference = normal({1000});
  const Tensor wild =
      changed(reference, [](double value, size_t) { return std::abs(value) < 0.01 ? value + 5 : value; });
  Noise noise(Precision::fp32, {{"y", error_profile(reference, reference, wild)}});
  EXPECT_FALSE(
      judge({"y", reference}, changed(reference, [](double value, size_t) { return value * 1.001; }), noise, {})
          .passed);
}

TEST(Judge, ValuesThatAreNotFiniteMustBeTheSame) {
  const MatchRule loose{.criteria = {.tolerance = {.atol = 1e30}}};
  EXPECT_TRUE(passes(floats({1, NAN, INFINITY}), floats({1, NAN, INFINITY})));
  EXPECT_FALSE(passes(floats({1, 2}), floats({1, NAN}), loose));
  EXPECT_FALSE(passes(floats({1, NAN}), floats({1, 2}), loose));
  EXPECT_FALSE(passes(floats({1, INFINITY}), floats({1, -INFINITY}), loose));
}

TEST(Judge, IntegersAreExactUnlessTheirOwnToleranceSaysOtherwise) {
  const Tensor ids = astype(floats({1, 2}), DType::int64);
  const Tensor other = astype(floats({1, 3}), DType::int32);
  EXPECT_FALSE(passes(ids, other, {.precision = Precision::bf16, .criteria = {.tolerance = {.atol = 5}}}));
  EXPECT_TRUE(passes(ids, other, {.criteria = {.output_tolerances = {{"y", {.atol = 1}}}}}));
}

TEST(Judge, AnotherShapeFails) { EXPECT_FALSE(passes(floats({1, 2}), floats({1, 2}).reshape({1, 2}))); }

TEST(CheckAccumulator, OneWrongSampleAmongManyFails) {
  std::vector<std::pair<Tensor, Tensor>> samples;
  for (uint64_t seed = 0; seed < 200; ++seed) samples.emplace_back(normal({10}, seed), normal({10}, seed));
  EXPECT_EQ(check_of(samples).verdict, Verdict::match);
  samples[150].second = changed(samples[150].first, [](double value, size_t) { return value * 1.001; });
  const Check check = check_of(samples);
  EXPECT_EQ(check.verdict, Verdict::mismatch);
  EXPECT_EQ(check.outputs[0].worst_sample, "150");
}

TEST(CheckAccumulator, OutputsThatShowNothingAreInconclusive) {
  for (const Tensor& dull :
       {floats({}), floats({3, 3, 3}), floats({0, 1, 1, 1e-12}), floats({NAN, NAN}), floats({1}), floats({0, 6, 6})}) {
    EXPECT_EQ(check_of({{dull, dull}}).verdict, Verdict::inconclusive) << dull.size();
  }
  const Tensor lively = floats({0.2, 0.5, 0.3});
  EXPECT_EQ(check_of({{lively, lively}}).verdict, Verdict::match);
  EXPECT_EQ(check_of({{lively, lively}, {lively, lively}}).verdict, Verdict::inconclusive) << "it ignores its input";
  EXPECT_EQ(check_of({{floats({1e-9, 3e-9, 2e-9}), floats({1e-9, 3e-9, 2e-9})}}).verdict, Verdict::match);
}

TEST(Pairing, ByNameThenPositionAndNeverSilently) {
  const auto pairs = [](const Pairing& pairing) {
    std::string text;
    for (const Pair& pair : pairing.pairs) text += pair.reference + "=" + pair.test + ":" + to_string(pair.by) + " ";
    return text;
  };
  EXPECT_EQ(pairs(pair_outputs({"a", "b"}, {"b", "c"}, {})), "a=c:position b=b:name ");
  EXPECT_EQ(pairs(pair_outputs({"a", "b"}, {"a", "b"}, {.output_map = {{"a", "b"}}})), "a=b:map b=a:position ");
  EXPECT_EQ(pairs(pair_outputs({"15", "16"}, {"16", "17"}, {})), "15=16:position 16=17:position ");
  EXPECT_EQ(pairs(pair_outputs({"15", "16"}, {"16", "15"}, {})), "15=15:name 16=16:name ");
  EXPECT_THAT(pair_outputs({"a", "b"}, {"c"}, {}).unpaired_reference, ElementsAre("a", "b"));
  EXPECT_EQ(pairs(pair_outputs({"a", "b"}, {"c"}, {.ignored_outputs = {"a"}})), "b=c:position ");
  EXPECT_THAT(error_of([] { pair_outputs({"a"}, {"a"}, {.output_tolerances = {{"typo", {}}}}); }), HasSubstr("'typo'"));
}

}  // namespace
}  // namespace twinrun
