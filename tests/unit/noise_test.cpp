#include "common/noise.h"

#include <set>

#include <nlohmann/json.hpp>

#include "core/file.h"
#include "core/json.h"
#include "core/median.h"
#include "metrics/statistics.h"
#include "unit/support.h"

namespace twinrun {
namespace {

Tensor perturbed(const Tensor& values, const Rounding& rounding, const NoiseSite& site = {}) {
  Tensor result = Tensor::empty(values.dtype(), values.shape());
  SeenRange seen;
  perturb(values, rounding, site, seen, result);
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

TEST(Perturb, KeepsTheWidestRangeThatAnOperandHasHad) {
  const Rounding rounding = plain_rounding({.weights = Precision::int8, .has_int8_operands = true});
  const NoiseSite site{.role = static_cast<float>(SiteRole::operand)};
  SeenRange seen;
  Tensor result = floats({0, 0});
  perturb(floats({0, 255}), rounding, site, seen, result);
  perturb(floats({0.4, 1.6}), rounding, site, seen, result);
  EXPECT_THAT(to_doubles(result), ElementsAre(0, 2));
}

// tests/e2e/compare/test_noise_vectors.py holds the Python noise model to the same file.
Json noise_vectors() {
  const fs::path path = fs::path(TWINRUN_TESTS_FOLDER) / "noise_vectors.json";
  return parse_json(read_file(path), path.string());
}

constexpr uint64_t noise_vector_seeds = 64;
// The model computes a movement in float32, so it is off by a few roundings of that type.
constexpr double amplitude_tolerance = 1e-6;

std::vector<double> vector_numbers(const Json& list, int repeat = 1) {
  std::vector<double> numbers;
  for (int i = 0; i < repeat; ++i) {
    for (const Json& number : list) numbers.push_back(number_from_json(number));
  }
  return numbers;
}

DType vector_dtype(const Json& vector) { return parse_dtype(vector.at("dtype").get<std::string>()).value(); }

std::vector<double> perturbed_vector(const Json& vector, uint64_t seed) {
  const auto precision = vector.at("precision").get<std::string>();
  Rounding rounding = precision == "off" ? Rounding{} : make_rounding(parse_precision(precision).value(), seed);
  rounding.really = vector.value("really", rounding.really);
  rounding.overflow = vector.value("overflow", 0.0F);
  const Json site = vector.value("site", Json::object());
  const std::vector<double> values = vector_numbers(vector.at("values"), vector.value("repeat", 1));
  return to_doubles(
      perturbed(from_doubles(vector_dtype(vector), vector.value("shape", Shape{std::ssize(values)}), values), rounding,
                {.terms = site.value("terms", 0.0F),
                 .absolute = site.value("absolute", 0.0F),
                 .step = site.value("step", 0.0F),
                 .role = site.value("role", 0.0F)}));
}

// The draws depend only on the seed, the site's id and the position, so a step of 1 reveals them.
std::vector<double> random_draws(size_t count, uint64_t seed) {
  const Tensor probe = astype(floats(std::vector<double>(count, 2)), DType::float64);
  std::vector<double> draws = to_doubles(perturbed(probe, make_rounding(Precision::fp32, seed), {.step = 1}));
  for (double& draw : draws) draw -= 2;
  return draws;
}

double rounded_to(DType dtype, double value) { return item(from_doubles(dtype, {}, {&value, 1}), 0); }

TEST(NoiseVectors, EachElementMovesByItsAmplitude) {
  const Json vectors = noise_vectors().at("amplitude_cases");
  ASSERT_FALSE(vectors.empty());
  for (const Json& vector : vectors) {
    const DType dtype = vector_dtype(vector);
    const std::vector<double> values = vector_numbers(vector.at("values"), vector.value("repeat", 1));
    const std::vector<double> amplitudes = vector_numbers(vector.at("amplitudes"), vector.value("repeat", 1));
    for (uint64_t seed = 0; seed < noise_vector_seeds; ++seed) {
      const std::vector<double> result = perturbed_vector(vector, seed);
      const std::vector<double> draws = random_draws(values.size(), seed);
      for (size_t i = 0; i < values.size(); ++i) {
        SCOPED_TRACE(testing::Message() << vector.at("name") << ", seed " << seed << ", element " << i);
        const double expected = std::abs(values[i] + draws[i] * amplitudes.at(i));
        const double slack = amplitude_tolerance * amplitudes[i];
        ASSERT_EQ(std::signbit(result[i]), std::signbit(values[i]));
        if (amplitudes[i] == 0 || expected > std::numeric_limits<float>::max()) {
          ASSERT_TRUE(result[i] == values[i] || (std::isnan(result[i]) && std::isnan(values[i]))) << result[i];
        } else {
          ASSERT_GE(std::abs(result[i]), rounded_to(dtype, expected - slack));
          ASSERT_LE(std::abs(result[i]), rounded_to(dtype, expected + slack));
        }
      }
    }
  }
}

TEST(NoiseVectors, EachElementTakesExactlyItsOutcomes) {
  const Json vectors = noise_vectors().at("outcome_cases");
  ASSERT_FALSE(vectors.empty());
  for (const Json& vector : vectors) {
    for (size_t i = 0; i < vector.at("values").size(); ++i) {
      // The values are compared as text, so that NaN equals NaN.
      std::set<std::string> found;
      std::set<std::string> expected;
      for (uint64_t seed = 0; seed < noise_vector_seeds; ++seed)
        found.insert(std::to_string(perturbed_vector(vector, seed)[i]));
      for (const double outcome : vector_numbers(vector.at("outcomes").at(i))) expected.insert(std::to_string(outcome));
      EXPECT_EQ(found, expected) << vector.at("name") << ", element " << i;
    }
  }
}

TEST(Median, TheTwoKindsDifferOnlyForAnEvenCount) {
  EXPECT_EQ(median({9, 1, 4}), 4);
  EXPECT_EQ(upper_median({9, 1, 4}), 4);
  EXPECT_EQ(median({9, 2, 1, 4}), 3);
  EXPECT_EQ(upper_median({9, 2, 1, 4}), 4);
  EXPECT_TRUE(std::isnan(median({})));
  EXPECT_EQ(upper_median({}), 0);
}

}  // namespace
}  // namespace twinrun
