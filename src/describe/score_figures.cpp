#include "describe/score_figures.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/text.h"
#include "describe/estimates.h"

namespace twinrun {
namespace {

constexpr size_t most_class_bars = 16;
constexpr size_t most_curves = 6;
constexpr size_t most_classes = 24;
constexpr const char* change_caption =
    "Each change with its 95% interval. One that crosses the line at zero could be chance; a real loss, or one that "
    "misses a gate, is in bold.";

// A change that is too small to be shown has no sign either.
std::string signed_text(double change) {
  const std::string text = fmt::format("{:+.4f}", change);
  return text == "-0.0000" ? "+0.0000" : text;
}

bool is_cost(const ScoreResult& result, const std::string& metric) {
  return std::ranges::count(result.lower_is_better, metric) > 0;
}

Bar change_bar(const ScoreResult& result, const Scores& scores, const Difference& change, const std::string& label) {
  Bar bar{label, change.value, signed_text(change.value)};
  bar.stands_out =
      change.significant && bar.text != signed_text(0) && (change.value > 0) == is_cost(result, change.metric);
  if (!std::isnan(change.low)) bar.interval = {change.low, change.high};
  if (change.metric != result.metric || !scores.allowed_change) return bar;
  bar.zones = {{"what the gate allows", 0, *scores.allowed_change}};
  bar.stands_out = bar.stands_out || scores.misses_gate;
  if (scores.misses_gate) bar.text += ", missed";
  return bar;
}

// The metrics that go from 0 to 1, which can share an axis.
void add_differences(std::vector<Figure>& figures, const ScoreResult& result, const Scores& scores) {
  Bars bars{.unit = "change", .least_span = least_metric_span};
  for (const Difference& change : scores.differences) {
    if (std::isnan(change.value) || is_cost(result, change.metric) ||
        (result.protocol == "kitti" && !change.metric.ends_with("R40/moderate") && change.metric != result.metric))
      continue;
    bars.bars.insert(change.metric == result.metric ? bars.bars.begin() : bars.bars.end(),
                     change_bar(result, scores, change, change.metric));
  }
  bars.bars.resize(std::min(bars.bars.size(), most_class_bars));
  if (!bars.bars.empty())
    figures.push_back(
        {fmt::format("{} against {}", scores.name, result.results.front().name), change_caption, bars, "changes"});
}

// A cost such as perplexity has a unit of its own, and so an axis of its own.
void add_cost(std::vector<Figure>& figures, const ScoreResult& result, const std::string& metric) {
  Bars bars{.unit = "change", .least_span = least_metric_span};
  for (const Scores& scores : result.results) {
    const auto change = std::ranges::find(scores.differences, metric, &Difference::metric);
    if (change != scores.differences.end() && !std::isnan(change->value))
      bars.bars.push_back(change_bar(result, scores, *change, scores.name));
  }
  if (!bars.bars.empty())
    figures.insert(metric == result.metric ? figures.begin() : figures.end(),
                   {fmt::format("{} against that of {}", metric, result.results.front().name), change_caption, bars});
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
                         "The metric is the area under the curve, so higher is better.", std::move(chart), "curves"});
  }
}

// If there are too many classes to draw, all matrices show those involved in the most frequent mistakes of any.
void add_confusion(std::vector<Figure>& figures, const EvalResult& result, size_t index) {
  const Scores& scores = result.results[index];
  std::vector<Confusion> cells;
  for (const BackendRun& run : result.runs) std::ranges::copy(run.confusion, std::back_inserter(cells));
  std::ranges::stable_sort(cells, std::greater(),
                           [](const Confusion& cell) { return std::pair(cell.label != cell.predicted, cell.count); });
  std::set<int64_t> all;
  std::set<int64_t> shown;
  for (const Confusion& cell : cells) {
    all.insert({cell.label, cell.predicted});
    if (all.size() <= most_classes) shown = all;
  }
  if (shown.size() < 2 || result.runs[index].confusion.empty()) return;
  HeatMap map{.x_label = "predicted",
              .y_label = "labelled",
              .unit = "count",
              .cells = std::vector<double>(shown.size() * shown.size())};
  for (const int64_t id : shown) map.rows.push_back(class_text(scores, id));
  map.columns = map.rows;
  const auto place = [&](int64_t id) { return static_cast<size_t>(std::distance(shown.begin(), shown.find(id))); };
  for (const auto& [label, predicted, count] : result.runs[index].confusion) {
    if (shown.contains(label) && shown.contains(predicted))
      map.cells[place(label) * shown.size() + place(predicted)] = static_cast<double>(count);
  }
  const std::string part = shown == all ? ""
                                        : fmt::format(" These are the {} of {} classes in the most frequent mistakes.",
                                                      shown.size(), all.size());
  figures.push_back({"Confusion matrix of " + scores.name, "Right answers lie on the diagonal." + part, std::move(map),
                     "confusion", true});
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
  for (const std::string& metric : result.lower_is_better) add_cost(figures, result, metric);
  add_curves(figures, result);
  return figures;
}

std::vector<Figure> sample_figures(const EvalResult& result) {
  std::vector<Figure> figures;
  for (size_t i = 0; i < result.runs.size(); ++i) add_confusion(figures, result, i);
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
  return signed_text(change.value) +
         (std::isnan(change.low) ? "" : fmt::format(" ({} to {})", signed_text(change.low), signed_text(change.high)));
}

}  // namespace twinrun
