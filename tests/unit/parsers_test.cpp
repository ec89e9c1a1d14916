#include <algorithm>

#include "fuzz/targets.h"
#include "unit/support.h"

namespace twinrun {
namespace {

std::string mutated(std::string bytes, Random& random) {
  const std::vector<std::string> words = {
      "", "-", "-1", "1e999", "99999999999999999999", "4294967296", "nan", "\"", "[", "]", ",", "\n", "\xff"};
  const auto below = [&](size_t end) { return static_cast<size_t>(random.uniform() * static_cast<double>(end)); };
  for (size_t edits = 1 + below(3); edits > 0; --edits) {
    const std::string word = below(4) == 0 ? bytes.substr(below(bytes.size()), below(20)) : words[below(words.size())];
    bytes.replace(below(bytes.size()), below(2) == 0 ? word.size() : below(4), word);
  }
  return bytes;
}

class Parser : public testing::TestWithParam<size_t> {};

// Any other exception, a crash or a sanitizer's report fails the test.
TEST_P(Parser, TakesItsSeedsAndRefusesDamageWithAnError) {
  const FuzzTarget& target = fuzz_targets().at(GetParam());
  SCOPED_TRACE(target.name);
  Random random(GetParam());
  size_t refusals = 0;
  for (const std::string& seed : target.seeds) {
    EXPECT_EQ(error_of([&] { target.parse(seed); }), "no error");
    for (int round = 0; round < 1000; ++round)
      refusals += error_of([&] { target.parse(mutated(seed, random)); }) == "no error" ? 0 : 1;
  }
  EXPECT_GT(refusals, 0);
}

std::string refusal_of(const std::string& name, const std::string& bytes) {
  return error_of([&] { std::ranges::find(fuzz_targets(), name, &FuzzTarget::name)->parse(bytes); });
}

TEST(Fuzzing, WhatItFoundIsRefused) {
  using namespace std::string_literals;
  EXPECT_THAT(refusal_of("specs", "a: \0=n"s), HasSubstr("zero byte"));
  for (const char* text : {",names: [a]\n", "{names: [a]},\n"})
    EXPECT_THAT(refusal_of("data_yaml", text), HasSubstr("stray character"));
  EXPECT_THAT(refusal_of("protocol", R"({"protocol": 1, "type": "ok", "text": [2e25]})"), HasSubstr("no integer"));
  const std::string header = R"({"x": {"dtype": "U8", "shape": [1e30], "data_offsets": [0, 0]}})";
  EXPECT_THAT(refusal_of("safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header),
              HasSubstr("no integer"));
}

INSTANTIATE_TEST_SUITE_P(Each, Parser, testing::Range<size_t>(0, fuzz_targets().size()));

}  // namespace
}  // namespace twinrun
