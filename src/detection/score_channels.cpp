#include "detection/score_channels.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {
namespace {

// The channels may lie along the second axis or the last, so both are tried.
Statistics score_statistics(const Tensor& reference, const Tensor& test) {
  Statistics found;
  for (const size_t axis : {size_t{1}, reference.shape().size() - 1}) {
    const AxisView view = axis_view(reference.shape(), axis);
    std::vector<std::pair<double, double>> ranges(view.length, {INFINITY, -INFINITY});
    for_each_block(reference, [&](size_t first, std::span<const double> values) {
      for (size_t i = 0; i < values.size(); ++i) {
        auto& [low, high] = ranges[(first + i) / view.inner % view.length];
        low = std::min(low, values[i]);
        high = std::max(high, values[i]);
      }
    });
    std::vector<int64_t> channels;
    for (size_t i = 0; i < ranges.size(); ++i) {
      if (ranges[i].first >= 0 && ranges[i].second >= policy::lowest_top_score && ranges[i].second <= 1)
        channels.push_back(static_cast<int64_t>(i));
    }
    if (view.outer * view.inner >= policy::fewest_scores_in_channel)
      accumulate(found, statistics(take(reference, axis, channels), take(test, axis, channels)));
  }
  return found;
}

}  // namespace

void ScoreChannels::add(const Tensor& reference, const Tensor& test, const Judgement& judgement,
                        const MatchRule& rule) {
  if (rule.shown_precision() > Precision::fp32 && is_float(reference.dtype()) && reference.shape().size() >= 2 &&
      reference.shape() == test.shape() && judgement.statistics.reference_max > policy::smallest_coordinate_peak)
    accumulate(total_, score_statistics(reference, test));
}

std::optional<std::string> ScoreChannels::damage() const {
  if (!(total_.relative_l2() > policy::ruinous_score_error)) return std::nullopt;
  return fmt::format("in the channels that hold scores beside far larger values, the error is {} of the signal",
                     percent_text(total_.relative_l2()));
}

}  // namespace twinrun
