#include "layers/likeness.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// Beyond this, the orders of the axes are too many to try.
constexpr size_t most_permuted_axes = 5;

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape permuted(const Shape& shape, const std::vector<size_t>& axes) {
  Shape result;
  for (const size_t axis : axes) result.push_back(shape[axis]);
  return result;
}

std::vector<size_t> last_axis_first(size_t rank) {
  std::vector<size_t> axes(rank);
  for (size_t i = 0; i < rank; ++i) axes[i] = (i + rank - 1) % rank;
  return axes;
}

// The same places of every tensor of one size, counted in the order that `how` gives.
std::vector<float> sample_of(const Tensor& tensor, const AxisOrder& how) {
  const std::span<const float> values = tensor.values<float>();
  std::vector<size_t> strides;
  for (const size_t axis : how.axes) strides.push_back(axis_view(how.from, axis).inner);
  Random random(values.size());
  std::vector<float> sample(std::min(values.size(), policy::trace_sample_size));
  for (size_t i = 0; i < sample.size(); ++i) {
    size_t place = sample.size() == values.size() ? i : random.next() % values.size();
    size_t source = how.axes.empty() ? place : 0;
    for (size_t k = how.axes.size(); k-- > 0;) {
      const auto length = static_cast<size_t>(how.from[how.axes[k]]);
      source += place % length * strides[k];
      place /= length;
    }
    sample[i] = values[source];
  }
  return sample;
}

// Masked attention scores would drown all other values, and each side may mask with a number of its own.
bool is_masked(float value) { return value < -policy::least_masked_score; }

double sampled_distance(const std::vector<float>& a, const std::vector<float>& b) {
  double count = 0;
  double error = 0;
  double products = 0;
  std::array<double, 2> sums{};
  std::array<double, 2> squares{};
  for (size_t i = 0; i < a.size(); ++i) {
    if (is_masked(a[i]) && is_masked(b[i])) continue;
    const double x = a[i];
    const double y = b[i];
    count += 1;
    error += (x - y) * (x - y);
    sums = {sums[0] + x, sums[1] + y};
    squares = {squares[0] + x * x, squares[1] + y * y};
    products += x * y;
  }
  const double ours = squares[0] - sums[0] * sums[0] / count;
  const double theirs = squares[1] - sums[1] * sums[1] / count;
  if (!std::isfinite(error) || count == 0 || ours <= 0 || theirs <= 0) return INFINITY;
  const double distance = std::sqrt(error / (ours + theirs));
  // A tensor with a wrong scale must still find its own counterpart, and not a later one that happens to be as large.
  const double correlation = (products - sums[0] * sums[1] / count) / std::sqrt(ours * theirs);
  return std::min(
      distance, std::sqrt(std::max(1 - correlation, 0.0)) + policy::unscaled_distance_weight * std::min(distance, 1.0));
}

}  // namespace

Tensor AxisOrder::applied_to(const Tensor& tensor) const {
  return (std::ranges::is_sorted(axes) ? tensor : transpose(tensor.reshape(from), axes)).reshape(to);
}

AxisView AxisOrder::view_of(const Shape& shape, size_t axis) const {
  const auto before =
      static_cast<size_t>(std::ranges::count_if(std::span(shape).first(axis), [](int64_t size) { return size != 1; }));
  return axis_view(permuted(from, axes), static_cast<size_t>(std::ranges::find(axes, before) - axes.begin()));
}

std::vector<AxisOrder> axis_orders(const Shape& from, const Shape& to) {
  AxisOrder how{squeezed(from), {}, to};
  how.axes.resize(how.from.size());
  std::iota(how.axes.begin(), how.axes.end(), 0);
  const AxisOrder plain = how;
  const AxisOrder channels_first{plain.from, last_axis_first(plain.from.size()), to};
  std::vector<AxisOrder> found;
  const auto add = [&](const AxisOrder& each) {
    if (std::ranges::count(found, each.axes, &AxisOrder::axes) == 0) found.push_back(each);
  };
  // The usual layouts come first, for a tensor whose values are too far off to choose.
  for (const AxisOrder& usual : {plain, channels_first}) {
    if (permuted(usual.from, usual.axes) == squeezed(to)) add(usual);
  }
  while (how.axes.size() <= most_permuted_axes && std::ranges::next_permutation(how.axes).found) {
    if (permuted(how.from, how.axes) == squeezed(to)) add(how);
  }
  add(plain);
  add(channels_first);
  // A raw dump has no shape, and may hold the channels last.
  if (Shape last = squeezed(to); plain.from.size() == 1 && last.size() > 1) {
    std::rotate(last.begin(), last.begin() + 1, last.end());
    add({last, last_axis_first(last.size()), to});
  }
  return found;
}

void LikenessIndex::set_reference(const Trace& reference) {
  by_size_.clear();
  for (const TracedNode& node : reference.nodes()) {
    for (const std::string& name : node.results) {
      if (const Tensor* value = reference.find(name); value != nullptr && !node.is_output)
        by_size_[value->size()].push_back({name, value->shape(), sample_of(*value, {})});
    }
  }
}

bool LikenessIndex::is_telling(const std::string& test) const {
  const Tensor* value = test_.find(test);
  if (value == nullptr || value->dtype() != DType::float32 || value->size() < policy::fewest_values_to_align)
    return false;
  return std::ranges::adjacent_find(value->values<float>(), std::not_equal_to()) != value->values<float>().end();
}

Likeness LikenessIndex::nearest(const std::string& test, const std::function<bool(const std::string&)>& is_allowed) {
  const Tensor& value = test_.at(test);
  Likeness best;
  for (const Sampled& candidate : by_size_[value.size()]) {
    if ((stages_ != nullptr && !stages_->are_same(test, candidate.name)) || !is_allowed(candidate.name)) continue;
    std::vector<Arranged>& ways = arranged_[{test, candidate.shape}];
    for (const AxisOrder& how : ways.empty() ? axis_orders(value.shape(), candidate.shape) : std::vector<AxisOrder>())
      ways.push_back({how, sample_of(value, how)});
    for (const Arranged& way : ways) {
      const double distance = sampled_distance(way.values, candidate.values);
      const bool fits_better = candidate.shape == value.shape() && best.how.to != value.shape();
      if (distance < best.distance || (distance == best.distance && std::isfinite(distance) && fits_better))
        best = {candidate.name, way.how, distance};
    }
  }
  return best;
}

Likeness LikenessIndex::in_same_order(const std::string& test, const std::string& reference) {
  const Tensor& value = test_.at(test);
  const std::vector<Sampled>& candidates = by_size_[value.size()];
  const auto found = std::ranges::find(candidates, reference, &Sampled::name);
  if (found == candidates.end()) return {};
  return {reference, axis_orders(value.shape(), value.shape()).front(),
          sampled_distance(sample_of(value, {}), found->values)};
}

}  // namespace twinrun
