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

// Searches `count` nodes, of which a set fails when it holds all of the faulty ones.
Outcome search(size_t count, const NodeSet& faulty) {
  NodeSet nodes(count);
  std::iota(nodes.begin(), nodes.end(), 0);
  std::set<NodeSet> asked;
  const NodeSet found = shrink(nodes, [&](const NodeSet& part) {
    asked.insert(part);
    return std::ranges::includes(part, faulty);
  });
  return {found, asked.size()};
}

TEST(Shrink, FindsOneNodeOrTwoNeighboursInLogarithmicProbes) {
  for (const size_t count : {2, 3, 200, 2000}) {
    for (size_t first = 0; first + 1 < count; first += 1 + count / 100) {
      for (const NodeSet& faulty : {NodeSet{first}, NodeSet{first, first + 1}}) {
        const Outcome outcome = search(count, faulty);
        ASSERT_EQ(outcome.found, faulty);
        ASSERT_LE(static_cast<double>(outcome.probes), 2 * std::log2(static_cast<double>(count)) + 5);
      }
    }
  }
}

TEST(Shrink, LeavesOutTheNodesBetweenTheFaultyOnes) {
  for (const NodeSet& faulty : {NodeSet{95, 99, 100, 104}, NodeSet{3, 180}, NodeSet{10, 11, 12, 14, 15, 16, 17}}) {
    EXPECT_EQ(search(200, faulty).found, faulty);
  }
}

TEST(Shrink, BlamesNothingWhenNothingFails) {
  EXPECT_THAT(search(50, {99}).found, testing::IsEmpty());
  EXPECT_THAT(search(1, {99}).found, testing::IsEmpty());
}

}  // namespace
}  // namespace twinrun
