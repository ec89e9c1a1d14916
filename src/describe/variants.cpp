#include "describe/variants.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "describe/estimates.h"

namespace twinrun {
namespace {

double metric_of(const EvalResult& result, size_t index) {
  const Metrics& metrics = result.results[index].metrics;
  return metrics.contains(result.metric) ? metrics.at(result.metric) : NAN;
}

}  // namespace

Table variant_table(const EvalResult& result) {
  Table table{.columns = {"variant", "size", result.metric, "95% interval", "a sample", "speed"}};
  const double first_ms = result.runs.front().variant.value_or(Variant()).ms_per_sample;
  for (size_t i = 0; i < result.runs.size(); ++i) {
    const Variant variant = result.runs[i].variant.value_or(Variant());
    table.rows.push_back({result.results[i].name, bytes_text(variant.bytes),
                          fmt::format("{:.4f}", metric_of(result, i)),
                          std::isnan(variant.low) ? "-" : fmt::format("{:.4f} to {:.4f}", variant.low, variant.high),
                          fmt::format("{:.{}f} ms", variant.ms_per_sample, variant.ms_per_sample < 10 ? 2 : 0),
                          fmt::format("{:.2f} x", first_ms / variant.ms_per_sample)});
  }
  return table;
}

Figure accuracy_against_time(const EvalResult& result) {
  Chart chart{.x_label = "ms for a sample", .y_label = result.metric, .least_span = least_metric_span};
  for (size_t i = 0; i < result.runs.size(); ++i) {
    const Variant variant = result.runs[i].variant.value_or(Variant());
    const std::string name = fmt::format("{}, {}", result.results[i].name, bytes_text(variant.bytes));
    chart.series.push_back(
        {.name = name, .style = "points", .x = {variant.ms_per_sample}, .y = {metric_of(result, i)}, .labels = {name}});
  }
  const bool is_lower_better = std::ranges::count(result.lower_is_better, result.metric) > 0;
  return {"Accuracy against time",
          fmt::format("A variant is better the further {} and to the left it lies.", is_lower_better ? "down" : "up"),
          std::move(chart)};
}

}  // namespace twinrun
