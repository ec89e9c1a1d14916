#include "diagnosis/locate/shrink.h"

#include <numeric>
#include <set>

#include "unit/support.h"

namespace twinrun {
namespace {

using graph::NodeSet;

struct Outcome {
  NodeSet found;
  size_t probes = 0;
};

// A set fails when it holds all of the guilty nodes.
Outcome search(size_t count, const NodeSet& guilty) {
  NodeSet nodes(count);
  std::iota(nodes.begin(), nodes.end(), 0);
  std::set<NodeSet> asked;
  const NodeSet found = shrink(nodes, [&](const NodeSet& part) {
    asked.insert(part);
    return std::ranges::includes(part, guilty);
  });
  return {found, asked.size()};
}

TEST(Shrink, FindsOneNodeOrTwoNeighboursInLogarithmicProbes) {
  for (const size_t count : {2, 3, 200, 2000}) {
    for (size_t first = 0; first + 1 < count; first += 1 + count / 100) {
      for (const NodeSet& guilty : {NodeSet{first}, NodeSet{first, first + 1}}) {
        const Outcome outcome = search(count, guilty);
        ASSERT_EQ(outcome.found, guilty);
        ASSERT_LE(static_cast<double>(outcome.probes), 2 * std::log2(static_cast<double>(count)) + 5);
      }
    }
  }
}

TEST(Shrink, LeavesOutTheNodesBetweenTheGuilty) {
  for (const NodeSet& guilty : {NodeSet{95, 99, 100, 104}, NodeSet{3, 180}, NodeSet{10, 11, 12, 14, 15, 16, 17}}) {
    EXPECT_EQ(search(200, guilty).found, guilty);
  }
}

TEST(Shrink, BlamesNothingWhenNothingFails) {
  EXPECT_THAT(search(50, {99}).found, testing::IsEmpty());
  EXPECT_THAT(search(1, {99}).found, testing::IsEmpty());
}

}  // namespace
}  // namespace twinrun
