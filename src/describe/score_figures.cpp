#include "describe/score_figures.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

constexpr size_t most_class_bars = 16;
constexpr size_t most_curves = 6;
constexpr size_t most_classes = 24;

void add_differences(std::vector<Figure>& figures, const ScoreResult& result, const Scores& scores) {
  Bars bars{.unit = "change"};
  for (const Difference& change : scores.differences) {
    if (std::isnan(change.value) ||
        (result.protocol == "kitti" && !change.metric.ends_with("R40/moderate") && change.metric != result.metric))
      continue;
    const Bar bar{
        change.metric, change.value, fmt::format("{:+.4f}", change.value),
        change.significant && (change.value < 0) == (std::ranges::count(result.lower_is_better, change.metric) == 0),
        std::isnan(change.low) ? std::vector<double>() : std::vector{change.low, change.high}};
    bars.bars.insert(change.metric == result.metric ? bars.bars.begin() : bars.bars.end(), bar);
  }
  bars.bars.resize(std::min(bars.bars.size(), most_class_bars));
  if (!bars.bars.empty())
    figures.push_back({fmt::format("{} against {}", scores.name, result.results.front().name),
                       "Each change with its 95% interval. One that crosses the line at zero could be chance; a real "
                       "drop is in bold.",
                       bars});
}

void add_curves(std::vector<Figure>& figures, const ScoreResult& result) {
  size_t drawn = 0;
  for (const std::string& metric : result.metric_names) {
    Chart chart{.x_label = "recall", .y_label = "precision", .from_zero = true};
    for (const Scores& scores : result.results) {
      const auto curve = scores.curves.find(metric);
      if (curve == scores.curves.end() || curve->second.size() < 2) continue;
      Series& line = chart.series.emplace_back(scores.name, "line");
      line.y = curve->second;
      for (size_t i = 0; i < line.y.size(); ++i)
        line.x.push_back(static_cast<double>(i) / static_cast<double>(line.y.size() - 1));
    }
    if (!chart.series.empty() && drawn++ < most_curves)
      figures.push_back({"Precision against recall: " + metric,
                         "The metric is the area under the curve, so higher is better.", std::move(chart)});
  }
}

// If there are too many classes to draw, the matrix shows those involved in the most frequent mistakes.
void add_confusion(std::vector<Figure>& figures, const Scores& scores, std::vector<Confusion> cells) {
  std::ranges::stable_sort(cells, std::greater(),
                           [](const Confusion& cell) { return std::pair(cell.label != cell.predicted, cell.count); });
  std::set<int64_t> all;
  std::set<int64_t> shown;
  for (const Confusion& cell : cells) {
    all.insert({cell.label, cell.predicted});
    if (all.size() <= most_classes) shown = all;
  }
  if (shown.size() < 2) return;
  HeatMap map{.x_label = "predicted",
              .y_label = "labelled",
              .unit = "count",
              .cells = std::vector<double>(shown.size() * shown.size())};
  for (const int64_t id : shown) map.rows.push_back(class_text(scores, id));
  map.columns = map.rows;
  const auto place = [&](int64_t id) { return static_cast<size_t>(std::distance(shown.begin(), shown.find(id))); };
  for (const auto& [label, predicted, count] : cells) {
    if (shown.contains(label) && shown.contains(predicted))
      map.cells[place(label) * shown.size() + place(predicted)] = static_cast<double>(count);
  }
  const std::string part = shown == all ? ""
                                        : fmt::format(" These are the {} of {} classes in the most frequent mistakes.",
                                                      shown.size(), all.size());
  figures.push_back(
      {"Confusion matrix of " + scores.name, "Right answers lie on the diagonal." + part, std::move(map)});
}

void add_flips(std::vector<Figure>& figures, const EvalResult& result, size_t index) {
  const std::vector<Flip>& flips = result.runs[index].flips;
  Gallery gallery;
  for (const Flip& flip : flips) {
    if (!flip.thumbnail.picture.empty())
      gallery.scenes.emplace_back(flip.thumbnail).caption = flip_text(result.results[index], flip);
    if (!flip.thumbnail.outlines.empty())
      gallery.legend = {result.results.front().name, result.results[index].name, "missing", "extra"};
  }
  if (!gallery.scenes.empty())
    figures.push_back(
        {fmt::format("Samples that flipped ({} of {})", gallery.scenes.size(), flips.size()),
         fmt::format("The answer of {} -> that of {}.", result.results.front().name, result.results[index].name),
         std::move(gallery)});
}

}  // namespace

std::vector<Figure> figures_of(const ScoreResult& result) {
  std::vector<Figure> figures;
  for (const Scores& scores : result.results) add_differences(figures, result, scores);
  add_curves(figures, result);
  return figures;
}

std::vector<Figure> sample_figures(const EvalResult& result) {
  std::vector<Figure> figures;
  for (size_t i = 0; i < result.runs.size(); ++i) add_confusion(figures, result.results[i], result.runs[i].confusion);
  for (size_t i = 0; i < result.runs.size(); ++i) add_flips(figures, result, i);
  return figures;
}

std::string class_text(const Scores& scores, const std::optional<int64_t>& id) {
  if (!id || *id < 0) return "none";
  const auto found = std::ranges::find(scores.classes, std::to_string(*id), &ClassScores::id);
  return found == scores.classes.end() || found->name.empty() ? std::to_string(*id) : found->name;
}

std::string flip_text(const Scores& scores, const Flip& flip) {
  const std::string text = flip.text.empty() ? "" : "; " + flip.text;
  if (!flip.first && !flip.predicted)
    return fmt::format("{}: {} agrees{}", flip.sample, percent_text(flip.agreement), text);
  return fmt::format("{}: {} -> {}{}{}", flip.sample, class_text(scores, flip.first),
                     class_text(scores, flip.predicted),
                     flip.label ? ", labelled " + class_text(scores, flip.label) : "", text);
}

std::string change_text(const Difference& change) {
  return fmt::format("{:+.4f}{}", change.value,
                     std::isnan(change.low) ? "" : fmt::format(" ({:+.4f} to {:+.4f})", change.low, change.high));
}

}  // namespace twinrun
