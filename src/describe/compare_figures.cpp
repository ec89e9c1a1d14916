#include "describe/compare_figures.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "describe/checks.h"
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

// The band is that of each output, since the checks may run at different precisions.
Bar noise_bar(const OutputResult& output, const std::string& label) {
  const bool fails = output.verdict == Verdict::mismatch;
  if (!output.noise_ratio)
    return {label, INFINITY, output.bound == "tolerance" ? "beyond its tolerance" : "not equal", fails};
  const double ratio = std::isnan(*output.noise_ratio) ? INFINITY : *output.noise_ratio;
  const bool is_beyond = ratio > output.noise_limit;
  const char* remark = output.verdict == Verdict::inconclusive ? ", shows nothing"
                       : fails == is_beyond                    ? ""
                       : fails                                 ? ", still wrong"
                                                               : ", accepted";
  return {.label = label,
          .value = ratio,
          .text = std::isinf(ratio) ? "no bound fits" : fmt::format("{} x{}", ratio_text(ratio), remark),
          .stands_out = fails,
          .zones = {{noise_zone, 0, output.noise_limit}}};
}

void add_noise_bars(std::vector<Figure>& figures, const Comparison& comparison) {
  Bars bars{.unit = "log scale", .log = true};
  const bool are_several =
      std::ranges::count_if(comparison.checks, [](const Check& check) { return !check.outputs.empty(); }) > 1;
  for (const Check& check : comparison.checks) {
    std::string pass = check.name;
    std::ranges::replace(pass, '_', ' ');
    for (const OutputResult& output : with_one_row_for_the_cache(check.outputs)) {
      if (output.noise_ratio || output.verdict == Verdict::mismatch)
        bars.bars.push_back(noise_bar(output, are_several ? fmt::format("{} ({})", output.name, pass) : output.name));
    }
  }
  if (noise_zones(comparison).empty() || std::ranges::all_of(bars.bars, [](const Bar& bar) { return bar.value == 0; }))
    return;
  std::ranges::stable_sort(bars.bars, std::greater(),
                           [](const Bar& bar) { return std::pair(bar.stands_out, bar.value); });
  bars.bars.resize(std::min(bars.bars.size(), most_output_bars));
  figures.push_back({"The outputs against rounding noise",
                     fmt::format("Each output on its worst sample, as a multiple of the noise. {}",
                                 is_decided_beyond_outputs(comparison)
                                     ? "The verdict does not come from these."
                                     : "An error past the shaded band is more than rounding explains."),
                     bars, "noise"});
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
  const bool is_neutral = output.verdict != Verdict::mismatch;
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
                             .series = {counts}},
                       "sizes in " + output.name});
  for (const HeatMap& place : errors.places) {
    if (place.cells.size() > 1)
      figures.push_back({&place == errors.places.data() ? "Where the error sits" : "Where it sits on the leading axes",
                         subject + ". The stronger the colour, the larger the error there.", place,
                         "places in " + output.name, is_neutral});
  }
}

void add_layers(std::vector<Figure>& figures, const Comparison& comparison) {
  // Layers that come from traces have only their own errors, whose limits are not those of the outputs.
  const bool are_own =
      std::ranges::none_of(comparison.layers, [](const Layer& layer) { return layer.noise_ratio.has_value(); });
  Chart chart{
      .x_label = "layer, in the order of the graph",
      .y_label = are_own ? "own error / rounding noise" : "error / rounding noise",
      .log_y = true,
      .zones = are_own ? std::vector<Zone>() : noise_zones(comparison),
      .series = {
          {"within rounding", "points"}, {"inherited from earlier layers", "points"}, {"made here", "points", true}}};
  for (size_t i = 0; i < comparison.layers.size(); ++i) {
    const Layer& layer = comparison.layers[i];
    const std::optional<double>& ratio = are_own ? layer.own_noise_ratio : layer.noise_ratio;
    if (!ratio) continue;
    Series& series = chart.series[layer.status == "made" ? 2 : layer.status == "inherited" ? 1 : 0];
    series.x.push_back(static_cast<double>(i + 1));
    series.y.push_back(std::isnan(*ratio) ? INFINITY : *ratio);
    series.labels.push_back(layer.node);
  }
  const std::vector<double>& made = chart.series.back().y;
  std::string caption = made.empty() ? "No layer is blamed for error of its own."
                                     : "Only a triangle makes error of its own. The squares after it pass that on.";
  if (!made.empty() && !chart.zones.empty() && std::ranges::min(made) <= chart.zones.front().high)
    caption += " A triangle within the band is wrong by itself, and the noise of the layers before it hides that.";
  if (std::ranges::any_of(chart.series, [](const Series& series) { return !series.x.empty(); }))
    figures.push_back({"Error along the network", caption, chart, chart.y_label});
}

void add_readings(std::vector<Figure>& figures, const Comparison& comparison, bool of_matches) {
  for (const Check& check : comparison.checks) {
    if ((check.verdict == Verdict::match) != of_matches) continue;
    if (auto figure = reading_figure(check)) figures.push_back(std::move(*figure));
  }
}

}  // namespace

std::vector<Figure> figures_of(const Comparison& comparison) {
  std::vector<Figure> figures;
  for (const Culprit& culprit : comparison.culprits) {
    if (culprit.neighbours.nodes.empty() || figures.size() == most_diagrams) continue;
    figures.push_back({comparison.culprits.size() > 1 && !culprit.nodes.empty()
                           ? fmt::format("The culprit '{}' among its neighbours", culprit.nodes.back())
                           : "The culprit among its neighbours",
                       "Values flow downwards. The culprit has the bold frame.", culprit.neighbours});
  }
  add_readings(figures, comparison, false);
  if (const auto& sequence = comparison.sequence;
      sequence && !noise_zones(comparison).empty() &&
      std::ranges::any_of(sequence->noise_ratios, [](double ratio) { return ratio != 0; }))
    figures.push_back(error_by_step(*sequence, noise_zones(comparison)));
  add_layers(figures, comparison);
  add_noise_bars(figures, comparison);
  // What has passed is the evidence of a match, and would only lead away from that of another verdict.
  if (comparison.verdict == Verdict::match) add_readings(figures, comparison, true);
  if (const OutputResult* output = worst_output(comparison);
      output != nullptr && !is_decided_beyond_outputs(comparison))
    add_errors(figures, *output);
  return figures;
}

}  // namespace twinrun
