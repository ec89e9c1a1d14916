#include "repair/other_values.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/arrays.h"
#include "data/seeded.h"

namespace twinrun::repair {
namespace {

using ValueChange = std::function<double(double value, size_t index)>;

double halved(double value, size_t /*index*/) { return value == 0 ? 1 : value / 2; }

// A size may have to stay a multiple of some stride, which halving and doubling keep, while an index can only take its
// neighbours. Zero turns a flag off.
std::vector<ValueChange> changes_of_settings(const Tensor& tensor, bool may_grow) {
  // Doubling takes a small number nowhere, so it does not get past a clamp.
  constexpr double far = 16;
  std::vector<ValueChange> changes = {halved, [](double value, size_t) { return value > 1 ? value - 1 : value; },
                                      [](double, size_t) { return 0.0; }};
  if (may_grow) {
    changes.emplace_back([](double value, size_t) { return 2 * value; });
    changes.emplace_back([](double value, size_t) { return value + 1; });
    changes.emplace_back([](double value, size_t) { return std::abs(value) < far ? value + far : value; });
  }
  // A negative count or size means something else in each runtime.
  if (may_grow && is_float(tensor.dtype()))
    changes.emplace_back([](double value, size_t) { return value == 0 ? -1 : -value; });
  const size_t count = tensor.size();
  // A height that is taken for the width shows only if one changes alone.
  for (size_t alone = 0; count > 1 && alone < count; ++alone)
    changes.emplace_back([=](double value, size_t index) { return index == alone ? halved(value, index) : value; });
  return changes;
}

// The last quarter of each row gets the value that the rest lacks, as with padding or a second segment.
ValueChange change_of_ends(const Tensor& tensor, const std::vector<double>& values) {
  const auto length = static_cast<size_t>(tensor.shape().empty() ? 1 : tensor.shape().back());
  const size_t kept = length - std::max<size_t>(length / 4, 1);
  const auto [low, high] = std::ranges::minmax(values);
  return [=](double value, size_t index) {
    if (index % length < kept) return value;
    return low == high ? (value == 0 ? 1.0 : 0.0) : value == high ? low : high;
  };
}

}  // namespace

std::vector<Tensor> other_values(const NamedTensor& input, bool may_grow) {
  const Tensor& tensor = input.tensor;
  const std::vector<double> values = to_doubles(tensor);
  const bool is_mask = is_mask_name(input.name) || tensor.dtype() == DType::boolean;
  const bool is_zero = std::ranges::all_of(values, [](double value) { return value == 0; });
  if (values.empty() || (is_zero && is_float(tensor.dtype()) && !may_grow)) return {};
  std::vector<Tensor> others;
  std::vector<ValueChange> changes = {change_of_ends(tensor, values)};
  if (!is_mask && !is_zero) changes.emplace_back(halved);
  if (!is_mask && values.size() < smallest_data_tensor) changes = changes_of_settings(tensor, may_grow);
  for (const ValueChange& change : changes) {
    std::vector<double> changed(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      changed[i] = change(values[i], i);
      if (!is_float(tensor.dtype())) changed[i] = std::trunc(changed[i]);
    }
    const Tensor other = from_doubles(tensor.dtype(), tensor.shape(), changed);
    const auto is_same = [&](const Tensor& each) { return identical(each, other); };
    if (!is_same(tensor) && std::ranges::none_of(others, is_same)) others.push_back(other);
  }
  return others;
}

}  // namespace twinrun::repair
