// The table of number formats, and weights against their original's.
#include "core/number_format.h"
#include "layers/weights/difference.h"
#include "unit/support.h"
#include "verdict/picks.h"

namespace twinrun {
namespace {

using testing::HasSubstr;

TEST(NumberFormats, DecodeAsTheirSpecificationsSay) {
  const auto level = [](const char* name, unsigned code) { return find_number_format(name)->level_of(code); };
  EXPECT_EQ(level("float8e4m3fn", 0x7E), 448);
  EXPECT_EQ(level("f8e4m3", 0x81), -0x1p-9);
  EXPECT_TRUE(std::isnan(level("FLOAT8_E4M3FN", 0x7F)));
  EXPECT_EQ(level("float8e4m3fnuz", 0x7F), 240);
  EXPECT_EQ(level("f8e5m2", 0x7B), 57344);
  EXPECT_EQ(level("f4e2m1", 0xD), -3);
  EXPECT_EQ(level("i4", 0x8), -8);
  EXPECT_EQ(level("u4", 0xF), 15);
  EXPECT_EQ(level("nf4", 7), 0);
  EXPECT_EQ(find_number_format("posit8"), nullptr);
  EXPECT_EQ(find_number_format(""), nullptr);
}

TEST(NumberFormats, AStepReachesTheNextLevel) {
  for (const NumberFormat& format : number_formats()) {
    if (format.bits > 8 || format.kind != NumberFormat::Kind::floating) continue;
    for (unsigned code = 0; format.level_of(code) < format.largest; ++code)
      EXPECT_EQ(format.level_of(code) + format.step_at(format.level_of(code)), format.level_of(code + 1))
          << format.name;
  }
}

TEST(NumberFormats, UnpackFromTheLowestBitAndRefuseTooFewBytes) {
  const std::vector<uint8_t> bytes = {0xE4};
  EXPECT_THAT(to_doubles(unpack(*find_number_format("int2"), bytes, {4})), testing::ElementsAre(0, 1, -2, -1));
  EXPECT_THAT(error_of([&] { unpack(*find_number_format("int4"), bytes, {3}); }), HasSubstr("cannot hold 3 values"));
}

constexpr size_t weight_rows = 24;
constexpr size_t weight_columns = 64;
using WeightChange = std::function<double(double value, size_t row, size_t column)>;

LayerWeights original_weights(uint64_t seed = 1) {
  const auto in_rows_of_other_sizes = [](double value, size_t i) {
    const size_t row = i / weight_columns;
    return value * (1 + static_cast<double>(row) / 8);
  };
  return {changed(normal({weight_rows, weight_columns}, seed), in_rows_of_other_sizes), "float32"};
}

// `before` changes the floats, as a converter does on purpose, and `after` what the file stands for.
LayerWeights in_int8(const WeightChange& before, const WeightChange& after) {
  const auto by = [](const WeightChange& change) {
    return [change](double value, size_t i) {
      return change ? change(value, i / weight_columns, i % weight_columns) : value;
    };
  };
  const Tensor floats = changed(original_weights().values, by(before));
  std::vector<double> scales(weight_rows);
  for (size_t i = 0; i < floats.size(); ++i)
    scales[i / weight_columns] = std::max(scales[i / weight_columns], std::abs(item(floats, i)) / 127);
  const auto rounded = [&](double value, size_t i) {
    return std::round(value / scales[i / weight_columns]) * scales[i / weight_columns];
  };
  return {changed(changed(floats, rounded), by(after)), "int8", from_doubles(DType::float32, {weight_rows, 1}, scales)};
}

std::optional<WeightDifference> against_original(const LayerWeights& test, WeightRole role = WeightRole::product) {
  return difference_between(original_weights(), test, {.rows = weight_rows}, role, {});
}

TEST(WeightDifferences, RoundingIsNone) { EXPECT_FALSE(against_original(in_int8({}, {}))); }

TEST(WeightDifferences, GetTheSimplestSymptomThatExplainsThem) {
  const Tensor scales = in_int8({}, {}).scales;
  const std::vector<std::pair<WeightChange, std::string>> table = {
      {[](double value, size_t, size_t) { return 1.03 * value; }, "scales are 1.03 times too large"},
      {[&](double value, size_t row, size_t) { return value - item(scales, row); }, "steps too low"},
      {[](double value, size_t row, size_t) { return row == 5 ? 2 * value : value; }, "only channel 5"},
      {[](double value, size_t row, size_t) { return value * (1 + static_cast<double>(row % 3) / 4); }, "each channel"},
      {[](double value, size_t, size_t column) { return value * (1 + static_cast<double>(column % 3) / 4); },
       "each input channel"},
      {[](double value, size_t row, size_t column) { return row == 2 && column < 9 ? -value : value; },
       "channel 2 has other weights"},
  };
  for (const auto& [change, text] : table)
    EXPECT_THAT(against_original(in_int8({}, change)).value_or(WeightDifference()).text, HasSubstr(text));
}

TEST(WeightDifferences, AFoldedNormalisationIsNone) {
  LayerWeights reference = original_weights();
  reference.fold_factors = normal({weight_rows}, 2);
  reference.fold_shifts = normal({weight_rows}, 3);
  LayerWeights test =
      in_int8([&](double value, size_t row, size_t) { return value * item(reference.fold_factors, row); }, {});
  test.bias = reference.fold_shifts;
  EXPECT_FALSE(difference_between(reference, test, {.rows = weight_rows}, WeightRole::product, {}));
  test.bias = changed(test.bias, [](double, size_t) { return 0; });
  EXPECT_THAT(difference_between(reference, test, {.rows = weight_rows}, WeightRole::product, {})
                  .value_or(WeightDifference())
                  .text,
              HasSubstr("its bias is zero"));
}

TEST(WeightDifferences, OneWrongRowOfATableIsCertainAndAScaledTableIsNot) {
  const auto symptom_with = [](const WeightChange& change) {
    return against_original(in_int8(change, {}), WeightRole::table).value_or(WeightDifference()).symptom;
  };
  EXPECT_EQ(symptom_with([](double value, size_t row, size_t) { return row == 7 ? -value : value; }),
            WeightSymptom::rows_of_table);
  EXPECT_EQ(symptom_with([](double value, size_t, size_t) { return 8 * value; }), WeightSymptom::gain);
}

TEST(WeightIndex, FindsJoinedLayersAndNoStrangers) {
  WeightIndex index;
  const Shape shape = original_weights(1).values.shape();
  for (const uint64_t seed : {1, 2, 3}) index.add(seed, WeightRole::product, shape, original_weights(seed).values);
  std::vector<double> joined = to_doubles(original_weights(3).values);
  for (const double value : to_doubles(original_weights(1).values)) joined.push_back(-2 * value);
  const Tensor both = from_doubles(DType::float32, {2 * weight_rows, weight_columns}, joined);
  const auto pairs = index.partners_of(0, WeightRole::product, both.shape(), both);
  ASSERT_EQ(pairs.size(), 2U);
  EXPECT_EQ(std::tuple(pairs[0].reference, pairs[1].reference, pairs[1].first_test_row),
            std::tuple(3U, 1U, weight_rows));
  EXPECT_TRUE(index.partners_of(1, WeightRole::product, shape, original_weights(4).values).empty());
}

TEST(Picks, AreTracedToTheirAxis) {
  const Tensor scores = from_doubles(DType::float32, {2, 3}, std::vector<double>{1, 5, 2, 7, 0, 6});
  const auto axis_of = [&](const std::vector<double>& picks) {
    return picked_axis(scores, from_doubles(DType::int64, {std::ssize(picks)}, picks));
  };
  EXPECT_EQ(axis_of({1, 0}), 1U);
  EXPECT_EQ(axis_of({1, 0, 1}), 0U);
  EXPECT_EQ(axis_of({1, 2, 0, 2}), 1U);
  EXPECT_EQ(axis_of({2, 2}), std::nullopt);
}

}  // namespace
}  // namespace twinrun
