// Describes the result of bench as a Document.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "describe/estimates.h"
#include "describe/scores.h"
#include "describe/speed_figures.h"
#include "describe/table_limits.h"

namespace twinrun {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json generation_json(const GenerationSpeed& speed) {
  return {{"prompts", speed.prompts},
          {"steps", speed.steps},
          {"first_token_ms", json_of(speed.first_token_ms)},
          {"tokens_per_s", json_of(speed.tokens_per_s)}};
}

std::string margin_text(const Estimate& estimate) {
  return std::isnan(estimate.low) ? "" : fmt::format(" ±{:.1f}%", 100 * estimate.margin());
}

Json entry_json(const BenchEntry& entry) {
  const Latency& latency = entry.latency_ms;
  Json layers = Json::array();
  for (const auto& [node, description, ms] : entry.layers)
    layers.push_back({{"node", node}, {"description", description}, {"ms", ms}});
  return {{"name", entry.name},
          {"backend", json_of(entry.backend)},
          {"quantized", entry.quantized},
          {"weights", to_string(entry.weights)},
          {"inputs", entry.inputs},
          {"batch", or_null(entry.batch)},
          {"threads", or_null(entry.threads)},
          {"in_flight", entry.in_flight},
          {"load_ms", entry.load_ms},
          {"first_run_ms", entry.first_run_ms},
          {"latency_ms",
           {{"median", latency.median.value},
            {"median_low", json_number(latency.median.low)},
            {"median_high", json_number(latency.median.high)},
            {"mean", latency.mean},
            {"p90", or_null(latency.p90)},
            {"p99", or_null(latency.p99)}}},
          {"runs_per_s", json_number(entry.runs_per_s)},
          {"samples_per_s", json_number(entry.samples_per_s)},
          {"peak_bytes", or_null(entry.peak_bytes)},
          {"noisy", entry.noisy},
          {"agreement", entry.agreement ? Json(to_string(*entry.agreement)) : Json()},
          {"disagreement", entry.disagreement},
          {"speed", entry.speed ? json_of(*entry.speed) : Json()},
          {"differs", entry.differs},
          {"layers", layers},
          {"generation", entry.generation ? generation_json(*entry.generation) : Json()},
          {"samples_ms", entry.samples_ms}};
}

std::vector<Table> time_tables(const BenchResult& result) {
  const auto optional_time = [](const std::optional<double>& ms) { return ms ? time_text(*ms) : "-"; };
  Table times{.columns = {"entry", "median", "mean", "p90", "p99", "samples/s", "speed (95% interval)"}};
  Table costs{.columns = {"entry", "precision", "device", "runs", "load", "first run", "peak memory"}};
  if (result.results.front().generation)
    times.columns = {"entry", "first token", "tokens/s", "all tokens", "speed (95% interval)"};
  if (result.results.size() == 1) times.columns.pop_back();
  for (const BenchEntry& entry : result.results) {
    const Latency& latency = entry.latency_ms;
    const std::string margin = margin_text(latency.median);
    times.rows.push_back({entry.name, time_text(latency.median.value) + margin, time_text(latency.mean),
                          optional_time(latency.p90), optional_time(latency.p99), ratio_text(entry.samples_per_s)});
    if (const auto& speed = entry.generation)
      times.rows.back() = {entry.name, time_text(speed->first_token_ms.value) + margin_text(speed->first_token_ms),
                           ratio_text(speed->tokens_per_s.value) + margin_text(speed->tokens_per_s),
                           time_text(latency.median.value) + margin};
    if (result.results.size() > 1)
      times.rows.back().push_back(entry.speed ? speed_text(*entry.speed) : entry.agreement ? "not ranked" : "1");
    const std::string floats = entry.backend.precision ? std::string(to_string(*entry.backend.precision)) : "unknown";
    const bool is_mixed = entry.quantized || entry.weights > entry.backend.precision.value_or(Precision::fp32);
    costs.rows.push_back({entry.name, is_mixed ? fmt::format("{} and {}", to_string(entry.weights), floats) : floats,
                          entry.backend.device, std::to_string(entry.samples_ms.size()), time_text(entry.load_ms),
                          time_text(entry.first_run_ms), entry.peak_bytes ? bytes_text(*entry.peak_bytes) : "-"});
  }
  return {times, costs};
}

Table layer_cost_table(const BenchEntry& entry, size_t most_rows) {
  double total = 0;
  for (const LayerCost& layer : entry.layers) total += layer.ms;
  const size_t rows = std::min(entry.layers.size(), most_rows);
  Table table{.title = fmt::format("The slowest layers of {} ({} of {})", entry.name, rows, entry.layers.size()),
              .columns = {"time", "share", "layer"}};
  for (const LayerCost& layer : std::span(entry.layers).first(rows))
    table.rows.push_back({time_text(layer.ms), percent_text(total > 0 ? layer.ms / total : 0), layer.description});
  return table;
}

std::vector<Fact> entry_facts(const BenchResult& result) {
  std::vector<Fact> facts;
  const BenchEntry* fastest = nullptr;
  bool has_intervals = true;
  for (const BenchEntry& entry : result.results) {
    if (!entry.disagreement.empty()) facts.push_back({"Unranked", entry.name + ": " + entry.disagreement});
  }
  for (const BenchEntry& entry : result.results) {
    if (std::isnan(entry.latency_ms.median.low)) {
      has_intervals = false;
      facts.push_back({"Noisy", entry.name + " has too few runs for an interval. Raise --time-limit or --iterations."});
    } else if (entry.noisy) {
      facts.push_back(
          {"Noisy", fmt::format("the median of {} is known only to ±{:.0f}%. Stop other work, or let it run longer.",
                                entry.name, 100 * entry.latency_ms.median.margin())});
    }
    if (entry.speed && (fastest == nullptr || std::pair(entry.differs, entry.speed->value) >
                                                  std::pair(fastest->differs, fastest->speed->value)))
      fastest = &entry;
  }
  if (fastest == nullptr || !has_intervals) return facts;
  const std::string& first = result.results.front().name;
  const double speed = fastest->speed->value;
  facts.push_back({"Speed", !fastest->differs ? fmt::format("no entry could be told from {}.", first)
                            : speed > 1
                                ? fmt::format("{} is {:.2f} times as fast as {}.", fastest->name, speed, first)
                                : fmt::format("{} is {:.2f} times as fast as {}.", first, 1 / speed, fastest->name)});
  return facts;
}

std::string bench_summary(const BenchResult& result, const std::vector<Fact>& facts) {
  if (const auto worst = std::ranges::max_element(result.results, {}, &BenchEntry::agreement);
      !worst->disagreement.empty())
    return fmt::format("{} is not ranked, as its answers {}.", worst->name,
                       worst->agreement == Verdict::mismatch ? "differ" : "are not known to be right");
  if (const auto found = std::ranges::find(facts, "Speed", &Fact::label); found != facts.end()) return found->text;
  const BenchEntry& first = result.results.front();
  if (first.generation)
    return fmt::format("{} gives its first token after {}, and then {} a second.", first.name,
                       time_text(first.generation->first_token_ms.value),
                       ratio_text(first.generation->tokens_per_s.value));
  return fmt::format("{} takes {} a run.", first.name, time_text(first.latency_ms.median.value));
}

}  // namespace

Document describe(const BenchResult& result) {
  Document document{.job = "bench",
                    .verdict = result.verdict,
                    .sections = {{.verdict = result.verdict,
                                  .tables = time_tables(result),
                                  .facts = entry_facts(result),
                                  .figures = figures_of(result),
                                  .page_tables = time_tables(result)}},
                    .provenance = result.provenance};
  const BenchEntry& first = result.results.front();
  document.sections.front().title =
      fmt::format("times on {}{}", first.inputs.empty() ? "no input" : first.inputs,
                  first.in_flight > 1 ? fmt::format(", with {} runs in flight", first.in_flight) : "");
  Json json = {{"results", Json::array()}, {"gates", json_of(result.gates)}, {"notes", result.notes}};
  for (const BenchEntry& entry : result.results) {
    json["results"].push_back(entry_json(entry));
    if (!entry.layers.empty()) {
      document.sections.front().tables.push_back(layer_cost_table(entry, most_terminal_rows));
      document.sections.front().page_tables.push_back(layer_cost_table(entry, most_page_rows));
    }
    document.cases.push_back(
        {"bench", entry.name, entry.agreement.value_or(Verdict::match),
         entry.disagreement.empty() ? time_text(entry.latency_ms.median.value) : entry.disagreement});
  }
  document.summary = bench_summary(result, document.sections.front().facts);
  add_gates_and_notes(document, "bench", result.gates, result.notes);
  add_failures(document, json, "bench", result.failures);
  document.fields = dump_json(json);
  return document;
}

}  // namespace twinrun
