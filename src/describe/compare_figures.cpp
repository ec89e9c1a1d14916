#include "describe/compare_figures.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "describe/sequence.h"

namespace twinrun {
namespace {

constexpr size_t most_output_bars = 30;
constexpr size_t most_diagrams = 4;
constexpr const char* noise_zone = "what rounding explains";

std::vector<Zone> noise_zones(const Comparison& comparison) {
  double limit = INFINITY;
  for (const Check& check : comparison.checks) {
    for (const OutputResult& output : check.outputs)
      limit = output.noise_ratio ? std::min(limit, output.noise_limit) : limit;
  }
  return std::isinf(limit) ? std::vector<Zone>() : std::vector<Zone>{{noise_zone, 0, limit}};
}

void add_noise_bars(std::vector<Figure>& figures, const Comparison& comparison) {
  Bars bars{.unit = "log scale", .log = true, .zones = noise_zones(comparison)};
  for (const Check& check : comparison.checks) {
    std::string pass = check.name;
    std::ranges::replace(pass, '_', ' ');
    for (const OutputResult& output : with_one_row_for_the_cache(check.outputs)) {
      if (!output.noise_ratio) continue;
      const double ratio = std::isnan(*output.noise_ratio) ? INFINITY : *output.noise_ratio;
      bars.bars.push_back({comparison.checks.size() > 1 ? fmt::format("{} ({})", output.name, pass) : output.name,
                           ratio, std::isinf(ratio) ? "no bound fits" : ratio_text(ratio) + " x noise",
                           output.verdict == Verdict::mismatch});
    }
  }
  std::ranges::stable_sort(bars.bars, std::greater(),
                           [](const Bar& bar) { return std::pair(bar.stands_out, bar.value); });
  bars.bars.resize(std::min(bars.bars.size(), most_output_bars));
  if (!bars.bars.empty())
    figures.push_back({"Error against rounding noise",
                       "Each output on its worst sample. An error past the shaded band is more than rounding explains.",
                       bars});
}

const OutputResult* worst_output(const Comparison& comparison) {
  const auto rank = [](const OutputResult& output) {
    return std::tuple(output.verdict, output.noise_ratio, output.relative_l2);
  };
  const OutputResult* worst = nullptr;
  for (const Check& check : comparison.checks) {
    for (const OutputResult& output : check.outputs) {
      const bool has_errors =
          output.errors && (!output.errors->by_power_of_two.empty() || output.errors->not_finite > 0);
      if (has_errors && (worst == nullptr || rank(output) > rank(*worst))) worst = &output;
    }
  }
  return worst;
}

void add_errors(std::vector<Figure>& figures, const OutputResult& output) {
  const ErrorMap& errors = *output.errors;
  const std::string subject = fmt::format("'{}' {}{}", output.name, shape_text(output.shape),
                                          output.worst_sample.empty() ? "" : " on " + output.worst_sample);
  Series counts{.style = "columns"};
  for (const auto& [power, count] : errors.by_power_of_two) {
    counts.x.push_back(std::ldexp(std::sqrt(2.0), power));
    counts.y.push_back(static_cast<double>(count));
    counts.labels.push_back(fmt::format("{} off by {:.2g} to {:.2g}", counted(count, "element"), std::ldexp(1, power),
                                        std::ldexp(2, power)));
  }
  std::string caption = subject + ".";
  if (errors.exact > 0) caption += fmt::format(" Not drawn: {} without error.", counted(errors.exact, "element"));
  if (errors.not_finite > 0)
    caption += fmt::format(" Not drawn: {} with NaN or infinity on one side.", errors.not_finite);
  if (!counts.x.empty())
    figures.push_back({"How large the errors are", caption,
                       Chart{.x_label = "size of the error",
                             .y_label = "elements",
                             .log_x = true,
                             .from_zero = true,
                             .series = {counts}}});
  for (const HeatMap& place : errors.places) {
    if (place.cells.size() > 1)
      figures.push_back({&place == errors.places.data() ? "Where the error sits" : "Where it sits on the leading axes",
                         subject + ". The stronger the colour, the larger the error there.", place});
  }
}

void add_layers(std::vector<Figure>& figures, const Comparison& comparison) {
  Chart chart{
      .x_label = "layer, in the order of the graph",
      .y_label = "error / rounding noise",
      .log_y = true,
      .zones = noise_zones(comparison),
      .series = {
          {"within rounding", "points"}, {"inherited from earlier layers", "points"}, {"made here", "points", true}}};
  for (size_t i = 0; i < comparison.layers.size(); ++i) {
    const Layer& layer = comparison.layers[i];
    if (!layer.noise_ratio) continue;
    Series& series = chart.series[layer.status == "made" ? 2 : layer.status == "inherited" ? 1 : 0];
    series.x.push_back(static_cast<double>(i + 1));
    series.y.push_back(std::isnan(*layer.noise_ratio) ? INFINITY : *layer.noise_ratio);
    series.labels.push_back(layer.node);
  }
  if (std::ranges::any_of(chart.series, [](const Series& series) { return !series.x.empty(); }))
    figures.push_back({"Error along the network",
                       "Only a triangle makes error of its own. The squares after it pass that on.", std::move(chart)});
}

}  // namespace

std::vector<Figure> figures_of(const Comparison& comparison) {
  std::vector<Figure> figures;
  for (const Culprit& culprit : comparison.culprits) {
    if (!culprit.neighbours.nodes.empty() && figures.size() < most_diagrams)
      figures.push_back({"The culprit among its neighbours", "Values flow downwards. The culprit has the bold frame.",
                         culprit.neighbours});
  }
  if (comparison.sequence && !noise_zones(comparison).empty())
    figures.push_back(error_by_step(*comparison.sequence, noise_zones(comparison)));
  add_layers(figures, comparison);
  add_noise_bars(figures, comparison);
  if (const OutputResult* output = worst_output(comparison)) add_errors(figures, *output);
  return figures;
}

}  // namespace twinrun
