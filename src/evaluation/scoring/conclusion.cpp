#include "evaluation/scoring/conclusion.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/progress.h"
#include "core/text.h"
#include "detection/scenes.h"
#include "evaluation/scoring/detections.h"
#include "formats/picture.h"
#include "formats/pixels.h"

namespace twinrun {
namespace {

constexpr double usual_drop = 0.01;
constexpr size_t most_thumbnails = 24;
constexpr int thumbnail_pixels = 160;
constexpr int thumbnail_pixels_with_boxes = 400;
constexpr double significance_level = 0.05;

// When only a few samples flip, the bootstrap interval is too narrow. A change in top-1 therefore counts as significant
// only if McNemar's exact test agrees.
void apply_mcnemar_test(EvalResult& result, const Recipe& recipe) {
  for (size_t i = 0; i < result.runs.size(); ++i) {
    for (Difference& change : result.results[i].differences) {
      const bool is_top1 = change.metric == "top1" ||
                           std::ranges::count(recipe.metric_names, std::pair(change.metric, std::string("top1"))) > 0;
      if (is_top1 && result.runs[i].mcnemar && result.runs[i].mcnemar->p_value > significance_level)
        change.significant = false;
    }
  }
}

void check_references(EvalResult& result, const Recipe& recipe, std::optional<double> reference,
                      std::optional<double> max_drop) {
  for (const Scores& scores : result.results) {
    if (reference) {
      const double value = scores.metrics.at(result.metric);
      if (std::isnan(value) && &scores == &result.results.front())
        return mark_inconclusive(result, result.metric + " is undefined on these samples");
      const Direction direction = direction_of(result.metric, result.lower_is_better);
      if (!direction.is_lower_better && *reference <= max_drop.value_or(usual_drop))
        mark_inconclusive(result, "the reference value is no more than the drop that is allowed");
      add_gate(result,
               {fmt::format("{} of {} is {:.4f}, and may be {}{:g} {} the reference value of {:g}", result.metric,
                            scores.name, value, direction.is_relative ? "a share of " : "",
                            max_drop.value_or(usual_drop), direction.is_lower_better ? "above" : "below", *reference),
                direction.loss(value - *reference, *reference) <= max_drop.value_or(usual_drop) + gate_slack});
    }
    for (const auto& [metric, expected, absolute, relative] :
         result.has_labels ? recipe.references : std::vector<Reference>()) {
      const double value = scores.metrics.at(metric);
      const double gap = std::abs(value - expected);
      const std::string text = fmt::format("{} of {} is {:.4f}, and the configuration's reference is {:g}", metric,
                                           scores.name, value, expected);
      if (absolute || relative) {
        add_gate(result,
                 {text, gap <= std::min(absolute.value_or(1), relative.value_or(INFINITY) * std::max(expected, 1e-30)) +
                                   gate_slack});
      } else if (&scores == &result.results.front()) {
        result.notes.push_back(text + ". With no threshold, that is no gate.");
      }
    }
  }
}

void add_thumbnails(BackendRun& run, const Plan& plan) {
  for (size_t i = 0; Flip& flip : run.flips) {
    const fs::path file = plan.recipe.data / flip.sample;
    std::vector<Outline> outlines = std::exchange(flip.thumbnail, {}).outlines;
    if (i++ >= most_thumbnails || !plan.dataset.arrays.empty() || !is_picture(file)) continue;
    try {
      const int pixels = outlines.empty() ? thumbnail_pixels : thumbnail_pixels_with_boxes;
      flip.thumbnail =
          on_picture(std::move(outlines), decode_picture(file, Colors::bgr, plan.recipe.apply_exif), pixels);
    } catch (const Error&) {
      continue;  // The user's own function may read what OpenCV cannot.
    }
  }
}

// A model that sees the tokens that it is to predict has a splendid perplexity, and would pass any limit on the rise.
void doubt_lower_perplexity(EvalResult& result) {
  constexpr double lowest_share = 0.9;
  if (!result.verdict || result.metric != "perplexity") return;
  const Scores& first = result.results.front();
  for (const Scores& scores : result.results) {
    if (scores.metrics.at("perplexity") < lowest_share * first.metrics.at("perplexity"))
      return mark_inconclusive(
          result,
          fmt::format("the perplexity of {} is far below that of {}, as when a mask lets tokens see the future. "
                      "Put the original first, or gate --metric kl",
                      scores.name, first.name));
  }
}

// KL and cosine can only move one way, so the interval of mere rounding leaves out zero too.
void dismiss_rounding(EvalResult& result) {
  constexpr double rounding = 1e-6;
  for (Scores& scores : result.results) {
    for (Difference& change : scores.differences)
      change.significant =
          change.significant && std::abs(change.value) > rounding * std::max(1.0, scores.metrics.at(change.metric));
  }
}

}  // namespace

EvalOptions with_gates_of(const Recipe& recipe, EvalOptions options) {
  if (!options.contrast.max_drop) options.contrast.max_drop = recipe.max_drop;
  if (options.contrast.metric.empty()) options.contrast.metric = recipe.metric;
  if (!options.reference) options.reference = recipe.reference;
  return options;
}

void conclude(EvalResult& result, std::vector<ScoredSet> sets, const Plan& plan, const EvalOptions& options) {
  const Contrast& contrast = options.contrast;
  if (sets.size() > 1) report_progress(options.settings.progress, "Drawing intervals");
  const std::string metric = contrast.metric.empty() ? result.metric : contrast.metric;
  const auto is_telling = [&](const ScoredSet& set) { return set.telling_metrics.contains(metric); };
  if (sets.size() > 1 && std::ranges::all_of(sets, is_telling)) sets.front().inconclusive_reasons.erase(metric);
  const std::string inconclusive_reason = why_inconclusive(sets.front(), metric);
  contrast_sets(result, std::move(sets), contrast, options.settings.seed);
  apply_mcnemar_test(result, plan.recipe);
  check_references(result, plan.recipe, options.reference, contrast.max_drop);
  if (result.verdict && !inconclusive_reason.empty()) mark_inconclusive(result, inconclusive_reason);
  if (takes_text_or_sound(plan.dataset.task)) {
    doubt_lower_perplexity(result);
    return dismiss_rounding(result);
  }
  if (result.has_labels && !predicts_classes(plan.dataset.task))
    replace_undefined(result, plan.dataset.task == Task::lidar ? 0 : -1);
  for (BackendRun& run : result.runs) add_thumbnails(run, plan);
}

}  // namespace twinrun
