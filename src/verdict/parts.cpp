#include "verdict/parts.h"

#include <algorithm>
#include <cmath>

#include "metrics/statistics.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// A longer axis is one of positions or of a vocabulary.
constexpr size_t most_part_channels = 4096;

// Calls `use(channel, index in the block)` for the elements of a block that starts at `first`.
template <typename Use>
void by_channel(size_t first, size_t count, size_t run, size_t channels, Use use) {
  size_t channel = first / run % channels;
  for (size_t i = 0, left = run - first % run; i < count; ++i) {
    use(channel, i);
    if (--left > 0) continue;
    left = run;
    channel = channel + 1 == channels ? 0 : channel + 1;
  }
}

std::vector<double> channel_peaks(const Tensor& tensor, const AxisView& view) {
  std::vector<double> peaks(view.length);
  for_each_block(tensor, [&](size_t first, std::span<const double> values) {
    by_channel(first, values.size(), view.inner, view.length, [&](size_t channel, size_t i) {
      if (std::isfinite(values[i])) peaks[channel] = std::max(peaks[channel], std::abs(values[i]));
    });
  });
  return peaks;
}

}  // namespace

Parts::Parts(const Tensor& reference) {
  double widest = 0;
  for (size_t axis = 0; axis < reference.shape().size() && reference.size() > 0; ++axis) {
    const AxisView view = axis_view(reference.shape(), axis);
    if (view.length < 2 || view.length > most_part_channels ||
        view.outer * view.inner < policy::fewest_values_in_channel)
      continue;
    const std::vector<double> peaks = channel_peaks(reference, view);
    std::vector<double> sorted = peaks;
    std::ranges::sort(sorted, std::greater());
    std::vector<double> tops;  // The largest value of each part but the first.
    double gap = 0;
    for (size_t i = 1; i < sorted.size() && sorted[i] >= policy::negligible_score; ++i) {
      if (sorted[i - 1] < policy::gap_between_parts * sorted[i]) continue;
      tops.push_back(sorted[i]);
      gap = std::max(gap, sorted[i - 1] / sorted[i]);
    }
    if (gap <= widest) continue;
    widest = gap;
    run_ = view.inner;
    part_of_.clear();
    for (const double peak : peaks)
      part_of_.push_back(static_cast<size_t>(std::ranges::count_if(tops, [&](double top) { return peak <= top; })));
  }
  sizes_ = gather(nullptr, reference);
  counts_.resize(sizes_.size());
  for (const size_t part : part_of_) counts_[part] += reference.size() / part_of_.size();
}

std::vector<Deviation> Parts::deviations(const Tensor& from, const Tensor& to) const { return gather(&from, to); }

std::vector<Deviation> Parts::gather(const Tensor* from, const Tensor& to) const {
  if (part_of_.size() == 1) {
    const Statistics found = statistics(from != nullptr ? *from : to, to);
    return {from != nullptr ? Deviation{found.error_squares, found.max_abs_error}
                            : Deviation{found.reference_squares, found.reference_peak()}};
  }
  std::vector<Deviation> parts(std::ranges::max(part_of_) + 1);
  std::vector<double> start;
  for_each_block(to, [&](size_t first, std::span<const double> values) {
    start.resize(values.size());
    if (from != nullptr) read_doubles(*from, first, start);
    by_channel(first, values.size(), run_, part_of_.size(), [&](size_t channel, size_t i) {
      const double size = std::abs(values[i] - start[i]);
      if (std::isfinite(size)) parts[part_of_[channel]] += {size * size, size};
    });
  });
  return parts;
}

}  // namespace twinrun
