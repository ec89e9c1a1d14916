#include "diagnosis/release_search.h"

#include <gtest/gtest.h>

namespace twinrun {
namespace {

// In `releases`, '.' matches, 'x' mismatches, and '?' gives no verdict.
ReleaseSearch searched(const std::string& releases, std::optional<size_t> installed = {}, bool prefers_oldest = false) {
  ReleaseSearch search{releases.size(), installed, prefers_oldest};
  while (const auto index = search.next()) {
    const char kind = releases.at(*index);
    EXPECT_TRUE(
        search.tried.emplace(*index, kind == '.'   ? Verdict::match
                                     : kind == 'x' ? Verdict::mismatch
                                                   : Verdict::error)
            .second);
  }
  return search;
}

using Change = std::pair<size_t, size_t>;

TEST(ReleaseSearch, FindsEachChangeAmongThirtyInSevenTries) {
  for (size_t after = 1; after < 30; ++after) {
    for (const auto& [old, later] : {std::pair{'.', 'x'}, {'x', '.'}}) {
      const ReleaseSearch search = searched(std::string(after, old) + std::string(30 - after, later));
      EXPECT_EQ(search.changes(), std::vector{Change(after - 1, after)});
      EXPECT_LE(search.tried.size(), 7);
    }
  }
}

TEST(ReleaseSearch, FindsAFaultThatCameAndWentByTheInstalledRelease) {
  EXPECT_EQ(searched(".x......").changes().front(), Change(1, 2));
  EXPECT_EQ(searched(".x" + std::string(28, '.'), 1).changes().size(), 2);
  EXPECT_EQ(searched("..xxx...", 3).changes().front(), Change(4, 5));
  EXPECT_EQ(searched("..xxx...", 3, true).changes().front(), Change(1, 2));
}

TEST(ReleaseSearch, PassesOverReleasesWithoutAVerdict) {
  EXPECT_EQ(searched("???????.xxxxxx").changes().front(), Change(7, 8));
  EXPECT_EQ(searched("......x???????").changes().front(), Change(5, 6));
  EXPECT_EQ(searched("...???xx").changes().front(), Change(2, 6));
  EXPECT_EQ(searched(std::string(30, '?')).tried.size(), 8);
}

}  // namespace
}  // namespace twinrun
