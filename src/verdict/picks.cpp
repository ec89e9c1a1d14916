#include "verdict/picks.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/arrays.h"

namespace twinrun {
namespace {

bool picks_in_order(const std::vector<double>& scores, const AxisView& view, const Tensor& indices, double sign) {
  const size_t picked = indices.size() / (view.outer * view.inner);
  std::vector<double> row(view.length);
  for (size_t place = 0; place < view.outer * view.inner; ++place) {
    const size_t outer = place / view.inner;
    const auto score = [&](size_t along) {
      return sign * scores[(outer * view.length + along) * view.inner + place % view.inner];
    };
    for (size_t along = 0; along < view.length; ++along) row[along] = score(along);
    if (std::ranges::any_of(row, [](double value) { return std::isnan(value); })) return false;
    std::ranges::partial_sort(row, row.begin() + static_cast<ptrdiff_t>(picked), std::greater());
    for (size_t rank = 0; rank < picked; ++rank) {
      const double index = item(indices, (outer * picked + rank) * view.inner + place % view.inner);
      if (index < 0 || index >= static_cast<double>(view.length) || score(static_cast<size_t>(index)) != row[rank])
        return false;
    }
  }
  return true;
}

}  // namespace

std::optional<size_t> picked_axis(const Tensor& scores, const Tensor& indices) {
  const std::vector<double> values = to_doubles(scores);
  for (size_t axis = scores.shape().size(); axis-- > 0 && scores.size() > 0 && indices.size() > 0;) {
    const AxisView view = axis_view(scores.shape(), axis);
    if (view.length > 1 && indices.size() % (view.outer * view.inner) == 0 && indices.size() <= scores.size() &&
        (picks_in_order(values, view, indices, 1) || picks_in_order(values, view, indices, -1)))
      return axis;
  }
  return std::nullopt;
}

bool picks_equal_values(const Tensor& scores, const std::vector<double>& slack, size_t axis, const Tensor& ours,
                        const Tensor& theirs) {
  const AxisView view = axis_view(scores.shape(), axis);
  if (ours.shape() != theirs.shape() || scores.size() == 0) return false;
  const size_t picked = ours.size() / (view.outer * view.inner);
  std::set<size_t> used;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double index = item(theirs, i);
    if (std::isnan(index) || index < 0 || index >= static_cast<double>(view.length)) return false;
    const auto position = [&](double along) {
      return (i / view.inner / picked * view.length + static_cast<size_t>(along)) * view.inner + i % view.inner;
    };
    const size_t expected = position(item(ours, i));
    const size_t got = position(index);
    const double gap =
        item(scores, expected) == item(scores, got) ? 0 : std::abs(item(scores, expected) - item(scores, got));
    if (!(gap <= slack[expected] + slack[got]) || (picked > 1 && !used.insert(got).second)) return false;
  }
  return true;
}

}  // namespace twinrun
