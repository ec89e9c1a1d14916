// Describes the result of quantize as a Document.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "describe/estimates.h"
#include "describe/scores.h"
#include "describe/speed_figures.h"
#include "twinrun/quantize_result.h"

namespace twinrun {
namespace {

Json outcome_json(const Outcome& outcome) {
  return {{"samples", outcome.samples},
          {"before", json_number(outcome.before)},
          {"after", json_number(outcome.after)},
          {"drop", json_of(outcome.drop)}};
}

Json result_json(const QuantizeResult& result) {
  Json steps = Json::array();
  for (const QuantizeStep& step : result.steps)
    steps.push_back({{"reverted", step.reverted},
                     {"value", json_number(step.value)},
                     {"drop", json_number(step.drop)},
                     {"drop_on_all", json_number(step.drop_on_all)},
                     {"latency_ms", step.latency_ms}});
  Json layers = Json::array();
  for (const LayerLevel& layer : result.layers)
    layers.push_back({{"node", layer.node},
                      {"description", layer.description},
                      {"level", to_string(layer.level)},
                      {"reason", layer.reason},
                      {"harm", layer.harm ? json_number(*layer.harm) : Json()}});
  return {{"output", result.output},
          {"precision", to_string(result.precision)},
          {"backend", json_of(result.backend)},
          {"metric", result.metric},
          {"lower_is_better", result.lower_is_better},
          {"method", result.method},
          {"weight_bits", result.weight_bits},
          {"calibration_samples", result.calibration_samples},
          {"all", outcome_json(result.all)},
          {"held_out", result.held_out ? outcome_json(*result.held_out) : Json()},
          {"held_out_was_used", result.held_out_was_used},
          {"bytes_before", result.bytes_before},
          {"bytes_after", result.bytes_after},
          {"latency_ms_before", result.latency_ms_before},
          {"latency_ms_after", result.latency_ms_after},
          {"speed", result.speed ? json_of(*result.speed) : Json()},
          {"steps", steps},
          {"layers", layers},
          {"gates", json_of(result.gates)},
          {"notes", result.notes}};
}

std::string speed_clause(const std::optional<Estimate>& speed) {
  if (!speed) return "";
  if (speed->low > 1 || speed->high < 1) return fmt::format(", at {:.2f} times the speed", speed->value);
  return ", at a speed that could not be told from the original's";
}

Table step_table(const QuantizeResult& result) {
  const size_t samples = result.all.samples - (result.held_out ? result.held_out->samples : 0);
  const std::string change = result.lower_is_better ? "rise" : "drop";
  Table table{.title = "Steps, on " + counted(samples, "sample"),
              .columns = {"step", "back in float", result.metric, change, change + " on all", "latency"}};
  for (const QuantizeStep& step : result.steps) {
    table.rows.push_back({std::to_string(table.rows.size() + 1),
                          step.reverted.size() > 2 ? counted(step.reverted.size(), "layer")
                          : step.reverted.empty()  ? "none"
                                                   : join(step.reverted, ", "),
                          fmt::format("{:.4f}", step.value), fmt::format("{:.4f}", step.drop),
                          fmt::format("{:.4f}", step.drop_on_all), time_text(step.latency_ms)});
  }
  return table;
}

// Lists the layers that are not at the target precision. If no model met the gate, it lists the most harmful layers.
Table layer_level_table(const QuantizeResult& result) {
  constexpr size_t most_rows = 10;
  const bool is_missed = result.verdict == Verdict::mismatch;
  std::vector<LayerLevel> layers = result.layers;
  std::erase_if(layers,
                [&](const LayerLevel& layer) { return is_missed ? !layer.harm : layer.level == result.precision; });
  std::ranges::stable_sort(layers, std::greater(), &LayerLevel::harm);
  const size_t rows = std::min(layers.size(), most_rows);
  Table table{.title = fmt::format("{} ({} of {})", is_missed ? "The most harmful layers" : "Layers at another level",
                                   rows, layers.size()),
              .columns = {"level", "why", "layer"}};
  for (const LayerLevel& layer : std::span(layers).first(rows)) {
    table.rows.push_back({std::string(to_string(layer.level)),
                          layer.harm ? fmt::format("alone it moves the outputs by {}", percent_text(*layer.harm))
                          : layer.reason == "range" ? "leaves the range of fp16"
                                                    : "--levels",
                          layer.description});
  }
  return table;
}

std::string accuracy_text(const QuantizeResult& result, const Outcome& outcome) {
  const char* change = !result.lower_is_better ? "drop" : result.metric == "perplexity" ? "relative rise" : "rise";
  const Estimate& drop = outcome.drop;
  return fmt::format("{} {:.4f} -> {:.4f} on {}, a {} of {:.4f}{}", result.metric, outcome.before, outcome.after,
                     counted(outcome.samples, "sample"), change, drop.value,
                     std::isnan(drop.low) ? "" : fmt::format(" ({:.4f} to {:.4f})", drop.low, drop.high));
}

}  // namespace

Document describe(const QuantizeResult& result) {
  Section section{.verdict = result.verdict, .tables = {layer_level_table(result)}, .figures = figures_of(result)};
  const auto converted = std::ranges::count(result.layers, result.precision, &LayerLevel::level);
  section.title =
      fmt::format("{} of {} in {}; {}", converted, counted(result.layers.size(), "layer"), to_string(result.precision),
                  result.output.empty() ? "no model was written" : "written to " + result.output);
  if (result.steps.size() > 1) section.tables.insert(section.tables.begin(), step_table(result));
  std::erase_if(section.tables, [](const Table& table) { return table.rows.empty(); });
  section.facts.push_back({"Accuracy", accuracy_text(result, result.all)});
  section.facts.push_back(
      {"Held out",
       !result.held_out
           ? "none: with fewer than 20 samples, all of them set the ranges"
           : accuracy_text(result, *result.held_out) +
                 (result.held_out_was_used ? "; the search went on to use them, so check on new samples" : "")});
  if (result.calibration_samples > 0)
    section.facts.push_back(
        {"Ranges", fmt::format("{}, on {}{}", result.method, counted(result.calibration_samples, "sample"),
                               result.weight_bits == 7 ? "; weights in 7 bits" : "")});
  if (!result.output.empty())
    section.facts.push_back(
        {"Size", fmt::format("{} -> {}", bytes_text(result.bytes_before), bytes_text(result.bytes_after))});
  if (result.speed)
    section.facts.push_back(
        {"Speed", fmt::format("{} -> {} on {}: {}", time_text(result.latency_ms_before),
                              time_text(result.latency_ms_after), result.backend.name, speed_text(*result.speed))});
  Document document{
      .job = "quantize",
      .verdict = result.verdict,
      .sections = {section},
      .provenance = result.provenance,
      .fields = dump_json(result_json(result)),
      .summary = fmt::format("In {}, {} goes from {:.4f} to {:.4f}{}.", to_string(result.precision), result.metric,
                             result.all.before, result.all.after, speed_clause(result.speed))};
  if (result.gates.empty())
    document.cases.push_back(
        {"quantize", result.metric, result.verdict.value_or(Verdict::match), accuracy_text(result, result.all)});
  add_gates_and_notes(document, "quantize", result.gates, result.notes);
  return document;
}

}  // namespace twinrun
