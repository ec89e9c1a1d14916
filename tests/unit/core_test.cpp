#include <nlohmann/json.hpp>

#include "core/file.h"
#include "core/half.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "runtime/process.h"
#include "unit/support.h"

namespace twinrun {
namespace {

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    Float16 half;
    half.bits = static_cast<uint16_t>(bits);
    const auto wide = static_cast<float>(half);
    ASSERT_TRUE(std::isnan(wide) ? (bits & 0x7fff) > 0x7c00 : Float16(wide).bits == bits) << bits;
  }
}

TEST(Half, RoundsToTheNearestEvenValue) {
  EXPECT_EQ(static_cast<float>(Float16(2049.0F)), 2048);
  EXPECT_EQ(static_cast<float>(Float16(2051.0F)), 2052);
  EXPECT_EQ(static_cast<float>(Float16(65519.0F)), 65504);
  EXPECT_EQ(static_cast<float>(Float16(65520.0F)), INFINITY);
  EXPECT_EQ(static_cast<float>(BFloat16(257.0F)), 256);
  EXPECT_EQ(static_cast<float>(BFloat16(259.0F)), 260);
}

TEST(Tensor, CopiesStridedMemory) {
  const std::vector<float> memory = {0, 1, 2, 3, 4, 5};
  const auto read = [&](const Shape& shape, size_t first, const std::vector<int64_t>& strides) {
    return to_doubles(Tensor::copy_of(DType::float32, shape, &memory[first], strides));
  };
  EXPECT_THAT(read({3, 2}, 0, {4, 12}), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(read({3}, 5, {-8}), ElementsAre(5, 3, 1));
  EXPECT_THAT(read({2, 2}, 1, {0, 4}), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(read({}, 4, {}), ElementsAre(4));
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_THAT(error_of([] { element_count({2, -1}); }), HasSubstr("not a possible shape"));
  EXPECT_THAT(error_of([] { element_count({1LL << 40, 1LL << 40}); }), HasSubstr("not a possible shape"));
}

TEST(Arrays, CastsClampAndKeepWideIntegers) {
  EXPECT_THAT(to_doubles(astype(floats({-5, 300, NAN}), DType::uint8)), ElementsAre(0, 255, 0));
  const int64_t large = (1LL << 60) + 1;
  EXPECT_EQ(astype(Tensor::copy_of(DType::int64, {}, &large), DType::uint64).values<uint64_t>()[0], large);
}

TEST(Text, OrdersNumbersInNamesByValue) {
  EXPECT_TRUE(natural_less("sample_2", "sample_10"));
  EXPECT_FALSE(natural_less("sample_10", "sample_9"));
  EXPECT_NE(natural_less("a01", "a1"), natural_less("a1", "a01"));
}

TEST(Text, ShowsRatiosToTwoDigits) {
  EXPECT_EQ(ratio_text(0.84), "0.8");
  EXPECT_EQ(ratio_text(40321), "40,000");
  EXPECT_EQ(ratio_text(1234567), "1,200,000");
}

TEST(Json, IsStrictAndBounded) {
  EXPECT_EQ(dump_json({json_number(NAN), json_number(-INFINITY), "\xff"}), "[\"nan\",\"-inf\",\"\xef\xbf\xbd\"]");
  EXPECT_THAT(error_of([] { parse_json(std::string(100'000, '['), "x"); }), HasSubstr("nested"));
}

std::string utf16_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : u"\ufeff" + std::u16string(text)) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

std::string read_back_as_text(const std::string& bytes) {
  const Scratch scratch;
  write_file(scratch.path() / "list.txt", bytes);
  return read_text(scratch.path() / "list.txt");
}

TEST(TextFile, ReadsUtf16InBothByteOrders) {
  for (const bool big_endian : {false, true}) {
    // These characters take one, two, three and four bytes in UTF-8. The last is a surrogate pair in UTF-16.
    EXPECT_EQ(read_back_as_text(utf16_bytes(u"a\u00e9\u732b\U0001f600\r\n", big_endian)),
              "a\xc3\xa9\xe7\x8c\xab\xf0\x9f\x98\x80\r\n");
    EXPECT_EQ(read_back_as_text(utf16_bytes(u"\u732b\u732b", big_endian)), "\xe7\x8c\xab\xe7\x8c\xab");
    EXPECT_EQ(read_back_as_text(utf16_bytes(u"", big_endian)), "");
    EXPECT_EQ(read_back_as_text(utf16_bytes(u"cat", big_endian) + "\n"), "cat");
  }
}

TEST(TextFile, RefusesHalfASurrogatePair) {
  for (const bool big_endian : {false, true}) {
    for (const std::u16string_view text : {u"a\xd83d", u"a\xd83dz", u"a\xde00z"}) {
      EXPECT_THAT(error_of([&] { read_back_as_text(utf16_bytes(text, big_endian)); }),
                  HasSubstr("list.txt has half of a UTF-16 surrogate pair at byte 4"));
    }
  }
}

TEST(File, AFailedWriteLeavesTheOldFile) {
  const Scratch scratch;
  const fs::path path = scratch.path() / "result";
  write_file(path, "old");
  const auto fail_midway = [](OutputFile& file) {
    file.write("new");
    throw Error({.message = "disk full"});
  };
  EXPECT_EQ(error_of([&] { write_file(path, fail_midway); }), "disk full");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

}  // namespace
}  // namespace twinrun
