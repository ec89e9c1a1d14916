#include "describe/speed_figures.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "describe/estimates.h"

namespace twinrun {
namespace {

constexpr size_t most_layer_bars = 12;

// The curve ends at the 99th percentile, because a single slow run would squeeze all the others into a corner.
Series distribution_of(const BenchEntry& entry) {
  std::vector<double> times = entry.samples_ms;
  std::ranges::sort(times);
  Series line{entry.name, "line"};
  for (size_t percent = 0; percent < 100 && !times.empty(); ++percent) {
    line.x.push_back(times[percent * times.size() / 100]);
    line.y.push_back(static_cast<double>(percent));
  }
  return line;
}

}  // namespace

std::vector<Figure> figures_of(const BenchResult& result) {
  Bars medians{.unit = "ms"};
  Chart distribution{.x_label = "latency, ms", .y_label = "% of runs that were as fast"};
  for (const BenchEntry& entry : result.results) {
    const bool is_wrong = entry.agreement.value_or(Verdict::match) != Verdict::match;
    medians.bars.push_back({entry.name, entry.latency_ms.median.value,
                            time_text(entry.latency_ms.median.value) + (is_wrong ? ", not ranked" : ""), is_wrong});
    distribution.series.push_back(distribution_of(entry));
  }
  std::vector<double> times;
  for (const Series& line : distribution.series) std::ranges::copy(line.x, std::back_inserter(times));
  distribution.log_x = !times.empty() && std::ranges::max(times) > 10 * std::ranges::min(times);
  std::vector<Figure> figures = {
      {"How the latency is spread", "Further left is faster, and steeper is steadier.", std::move(distribution)}};
  if (medians.bars.size() > 1)
    figures.insert(figures.begin(), {"Median latency", "Shorter is faster.", std::move(medians)});
  for (const BenchEntry& entry : result.results) {
    Bars layers{.unit = "ms"};
    for (const LayerCost& layer : std::span(entry.layers).first(std::min(entry.layers.size(), most_layer_bars)))
      layers.bars.push_back({layer.node.empty() ? layer.description : layer.node, layer.ms, time_text(layer.ms)});
    if (!layers.bars.empty())
      figures.push_back({"Time per layer on " + entry.name,
                         fmt::format("The slowest {} of {}.", layers.bars.size(), entry.layers.size()),
                         std::move(layers), "layer times"});
  }
  return figures;
}

std::vector<Figure> figures_of(const QuantizeResult& result) {
  const auto label = [&](const std::string& name, double value, double ms) {
    return fmt::format("{}: {} {:.4f}, {}", name, result.metric, value, time_text(ms));
  };
  Series tried{"steps that were tried", "points"};
  for (const QuantizeStep& step : result.steps) {
    tried.x.push_back(step.latency_ms);
    const double scale = !result.lower_is_better ? -1 : result.metric == "perplexity" ? result.all.before : 1;
    tried.y.push_back(result.all.before + scale * step.drop_on_all);
    tried.labels.push_back(
        label(fmt::format("step {}, {} in float", tried.x.size(), counted(step.reverted.size(), "layer")),
              tried.y.back(), step.latency_ms));
  }
  Chart chart{.x_label = "latency, ms", .y_label = result.metric, .series = {tried}, .least_span = least_metric_span};
  const auto add_point = [&](const std::string& name, bool stands_out, double ms, double value) {
    if (ms > 0) chart.series.push_back({name, "points", stands_out, {ms}, {value}, {label(name, value, ms)}});
  };
  add_point("the float model", false, result.latency_ms_before, result.all.before);
  if (result.speed) add_point("the result", true, result.latency_ms_after, result.all.after);
  std::erase_if(chart.series, [](const Series& series) { return series.x.empty(); });
  std::vector<Figure> figures = {
      {"Accuracy against latency",
       fmt::format("On all samples. The {} left is best. A step is timed briefly; the result and the "
                   "float model are timed again, in turn.",
                   result.lower_is_better ? "bottom" : "top"),
       std::move(chart)}};
  Bars harms{.unit = "relative error"};
  for (const LayerLevel& layer : result.layers) {
    const bool is_kept = layer.level != result.precision;
    if (layer.harm)
      harms.bars.push_back(
          {layer.node, *layer.harm, percent_text(*layer.harm) + (is_kept ? ", kept in float" : ""), is_kept});
  }
  std::ranges::stable_sort(harms.bars, std::greater(), &Bar::value);
  harms.bars.resize(std::min(harms.bars.size(), most_layer_bars));
  if (!harms.bars.empty())
    figures.push_back(
        {"The most harmful layers", "How far the outputs move when that layer alone is lowered.", std::move(harms)});
  return figures;
}

}  // namespace twinrun
