#include "evaluation/scoring/chance.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

// A guesser stays within this many standard deviations of its expected score. With few samples that would take in good
// models too, so the margin is capped, and with many it would miss labels of which a few happen to fit.
constexpr double chance_in_deviations = 3;
constexpr double widest_chance_margin = 0.15;
constexpr double narrowest_chance_margin = 0.02;
constexpr size_t fewest_samples_for_chance = 10;

}  // namespace

std::string chance_note(const std::string& backend, const std::vector<Confusion>& confusion, size_t samples) {
  std::map<int64_t, std::array<double, 2>> counts;  // Labelled and predicted, by class.
  std::map<int64_t, double> by_offset;
  double all = 0;
  for (const auto& [label, predicted, count] : confusion) {
    const auto weight = static_cast<double>(count);
    counts[label][0] += weight;
    counts[predicted][1] += weight;
    by_offset[predicted - label] += weight;
    all += weight;
  }
  double chance = 0;
  for (const auto& [id, count] : counts) chance += count[0] * count[1] / (all * all);
  const double right = by_offset[0] / all;
  const double spread = chance_in_deviations * std::sqrt(chance * (1 - chance) / static_cast<double>(samples));
  const double margin = std::clamp(spread, narrowest_chance_margin, widest_chance_margin);
  // Where nearly all is of one class, guessing does well too, and little room is left above it.
  if (samples < fewest_samples_for_chance || !(right <= chance + margin * (1 - chance)) || right == 1) return "";
  std::string advice = "Check the order of `classes`, and the preprocessing with --dump-inputs";
  for (const int64_t offset : {-1, 1}) {
    if (counts.size() > 2 && 2 * by_offset[offset] > all)
      advice = fmt::format("Most of its answers are {} off the label: try `label_offset`", offset > 0 ? "+1" : "-1");
  }
  return fmt::format("{} is right in {}, and guessing would be in {}, so the labels may be misread. {}.", backend,
                     percent_text(right), percent_text(chance), advice);
}

std::string chance_note(const std::string& backend, double ap50) {
  if (std::isnan(ap50) || ap50 < 0 || ap50 >= narrowest_chance_margin) return "";
  return fmt::format(
      "The AP50 of {} is {:.4f}, which is no better than chance, so the labels may be misread. Check that both number "
      "their classes alike, and give their boxes in the same units.",
      backend, ap50);
}

}  // namespace twinrun
