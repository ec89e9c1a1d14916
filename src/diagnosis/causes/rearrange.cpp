#include "diagnosis/causes/rearrange.h"

#include <algorithm>
#include <numeric>
#include <set>

#include <fmt/ranges.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {

std::vector<Rearrangement> rearrangements(const Shape& from, const Shape& to, bool keep_first_axis) {
  constexpr size_t highest_rank = 5;
  std::vector<Rearrangement> found;
  if (from.size() < 2 || from.size() > highest_rank || element_count(from) != element_count(to)) return found;
  std::vector<size_t> axes(from.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::set<std::vector<size_t>> seen;
  while (std::ranges::next_permutation(axes).found) {
    Shape permuted;
    std::vector<size_t> inverse(axes.size());
    std::vector<size_t> moved;  // Axes of size one can go anywhere.
    for (size_t i = 0; i < axes.size(); ++i) {
      permuted.push_back(from[axes[i]]);
      inverse[axes[i]] = i;
      if (from[axes[i]] > 1) moved.push_back(axes[i]);
    }
    const bool reshaped = permuted != to;
    if ((keep_first_axis && axes[0] != 0) || std::ranges::is_sorted(moved) ||
        (reshaped && from != to && permuted.size() == to.size()))
      continue;
    if (!seen.insert(moved).second) continue;
    const std::string order = fmt::format("({})", fmt::join(axes, ","));
    found.push_back({reshaped ? fmt::format("transposed {}, with its memory then read as {}", order, shape_text(to))
                              : "transposed " + order,
                     [=](const Tensor& tensor) { return transpose(tensor, axes).reshape(to); },
                     {reshaped ? WrongLayout::Way::transposed_then_reshaped : WrongLayout::Way::transposed, axes}});
    if (!reshaped || from != to) continue;
    found.push_back({fmt::format("read as if its memory held {}, axes in the order {}", shape_text(permuted), order),
                     [=](const Tensor& tensor) { return transpose(tensor.reshape(permuted), inverse); },
                     {WrongLayout::Way::reshaped_then_transposed_back, axes}});
  }
  return found;
}

}  // namespace twinrun
