#include "diagnosis/release_search.h"

#include <algorithm>

namespace twinrun {
namespace {

// It looks at so many releases from all over the range before it says that there is no change.
constexpr size_t most_blind_tries = 8;

// The middle of the longest run of untried releases between two tried ones.
std::optional<size_t> middle_of_gap(const std::map<size_t, Verdict>& tried, size_t low, size_t high) {
  std::optional<size_t> middle;
  size_t longest = 1;
  for (auto each = tried.find(low); each->first != high; ++each) {
    if (const size_t length = std::next(each)->first - each->first; length > longest)
      std::tie(longest, middle) = std::pair(length, each->first + length / 2);
  }
  return middle;
}

}  // namespace

std::vector<std::pair<size_t, size_t>> ReleaseSearch::changes() const {
  std::vector<std::pair<size_t, size_t>> found;
  std::optional<size_t> last;
  for (const auto& [index, verdict] : tried) {
    if (!is_decisive(verdict)) continue;
    if (last && tried.at(*last) != verdict) found.emplace_back(*last, index);
    last = index;
  }
  if (!prefers_oldest) std::ranges::reverse(found);
  return found;
}

std::optional<size_t> ReleaseSearch::next() const {
  if (const auto known = changes(); !known.empty())
    return middle_of_gap(tried, known.front().first, known.front().second);
  for (const size_t index : {count - 1, size_t{0}, installed.value_or(0)}) {
    if (!tried.contains(index)) return index;
  }
  const auto has_verdict = [](const auto& entry) { return is_decisive(entry.second); };
  const auto first = std::ranges::find_if(tried, has_verdict);
  const auto last = std::find_if(tried.rbegin(), tried.rend(), has_verdict);
  // Old releases often cannot load a model. The change may lie anywhere from the first one that can.
  std::optional<size_t> next;
  if (first != tried.end() && first != tried.begin())
    next = middle_of_gap(tried, std::prev(first)->first, first->first);
  if (!next && last != tried.rend() && last != tried.rbegin())
    next = middle_of_gap(tried, last->first, std::prev(last)->first);
  if (next || tried.size() >= most_blind_tries) return next;
  return middle_of_gap(tried, 0, count - 1);
}

}  // namespace twinrun
