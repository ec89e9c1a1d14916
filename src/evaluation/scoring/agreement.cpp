#include "evaluation/scoring/agreement.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/text.h"
#include "detection/matching.h"
#include "detection/scenes.h"
#include "formats/box_rows.h"
#include "metrics/classes.h"

namespace twinrun {
namespace {

MatchedFrame matched(Task task, const Tensor& first, const Tensor& prediction) {
  std::array<BoxSet, 2> sets;
  for (size_t side = 0; side < 2; ++side)
    add_box_array(side == 0 ? first : prediction, "a prediction", "",
                  box_layout(task == Task::lidar ? "lidar" : "xyxy", {}), sets[side]);
  return match_boxes(std::move(sets[0]), std::move(sets[1]), {}, Precision::fp32).frames.front();
}

std::array<double, 2> box_agreement(Task task, const Tensor& first, const Tensor& prediction) {
  constexpr double most_score_gap = 0.1;
  const MatchedFrame frame = matched(task, first, prediction);
  const auto counts = [&](size_t side, size_t i) { return frame.boxes[side][i][Field::score] >= confident_score; };
  double agree = 0;
  double all = 0;
  for (const auto& [i, j] : frame.pairs) {
    if (!counts(0, i) && !counts(1, j)) continue;
    // A pair still agrees if one score falls just below the threshold, but not if it falls far.
    const double gap = std::abs(frame.boxes[0][i][Field::score] - frame.boxes[1][j][Field::score]);
    agree += (counts(0, i) && counts(1, j)) || gap <= most_score_gap ? 1 : 0;
    all += 1;
  }
  for (size_t side = 0; side < 2; ++side) {
    for (const size_t i : frame.unmatched[side]) all += counts(side, i) ? 1 : 0;
  }
  return {agree, all};
}

// A sample's predicted labels are its best class, and every class with a probability above 0.5 or a logit above 0.
std::array<double, 2> label_agreement(const Tensor& first, const Tensor& prediction) {
  const std::array best = {predicted_class(first), predicted_class(prediction)};
  if (!best[0] || !best[1] || first.size() != prediction.size()) return {0, 1};
  const auto ours = first.values<float>();
  const float threshold = std::ranges::all_of(ours, [](float score) { return score >= 0 && score <= 1; }) ? 0.5F : 0.0F;
  std::array<double, 2> counts{};
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool in_ours = ours[i] > threshold || std::cmp_equal(i, *best[0]);
    const bool in_theirs = prediction.values<float>()[i] > threshold || std::cmp_equal(i, *best[1]);
    counts[0] += in_ours && in_theirs ? 1 : 0;
    counts[1] += in_ours || in_theirs ? 1 : 0;
  }
  return counts;
}

}  // namespace

std::optional<int64_t> predicted_class(const Tensor& prediction) {
  return prediction.dtype() == DType::int64 ? prediction.values<int64_t>()[0] : best_class(prediction.values<float>());
}

std::array<double, 2> agreement(Task task, const Tensor& first, const Tensor& prediction) {
  if (task == Task::multi_label && first.dtype() == DType::float32) return label_agreement(first, prediction);
  if (predicts_classes(task)) {
    const auto best = predicted_class(first);
    return {best && (&first == &prediction || best == predicted_class(prediction)) ? 1.0 : 0.0, 1};
  }
  if (task != Task::segmentation) return box_agreement(task, first, prediction);
  const auto ours = first.values<int16_t>();
  std::array<double, 2> counts{};
  for (size_t i = 0; i < ours.size(); ++i) {
    counts[0] +=
        first.shape() == prediction.shape() && ours[i] >= 0 && ours[i] == prediction.values<int16_t>()[i] ? 1 : 0;
    counts[1] += ours[i] != -1 ? 1 : 0;
  }
  return counts;
}

std::vector<Outline> confident_outlines(const Tensor& first, const Tensor& prediction,
                                        const std::function<std::string(double)>& name_of) {
  MatchedFrame frame = matched(Task::detection, first, prediction);
  for (auto& boxes : frame.boxes) {
    for (Box& box : boxes) {
      if (const std::string name = name_of(parse_double(box.label).value_or(-1)); !name.empty()) box.label = name;
    }
  }
  return outlines_of(frame, View::picture, false, confident_score);
}

}  // namespace twinrun
