#include "describe/scores.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "describe/failure_facts.h"
#include "describe/score_figures.h"
#include "describe/table_limits.h"

namespace twinrun {
namespace {

constexpr size_t most_terminal_classes = 10;
constexpr double smallest_shown = 5e-5;

Json metrics_json(const Metrics& metrics, const std::vector<std::string>& order) {
  Json json = Json::object();
  for (const std::string& name : order) {
    if (metrics.contains(name)) json[name] = nullptr;
  }
  for (const auto& [name, value] : metrics) json[name] = json_number(value);
  return json;
}

std::string metric_text(const Metrics& metrics, const std::string& name) {
  // COCO's scores are -1 where they are undefined.
  return metrics.contains(name) && (metrics.at(name) >= 0 || name == "cosine") ? fmt::format("{:.4f}", metrics.at(name))
                                                                               : "-";
}

const Difference* difference_in(const Scores& scores, const std::string& metric) {
  const auto found = std::ranges::find(scores.differences, metric, &Difference::metric);
  return found == scores.differences.end() ? nullptr : &*found;
}

Table metric_table(const ScoreResult& result) {
  Table table{.columns = {"metric"}};
  for (const Scores& scores : result.results) {
    table.columns.push_back(scores.name);
    if (&scores != &result.results.front()) table.columns.emplace_back("change (95% interval)");
  }
  for (const std::string& name : result.metric_names) {
    if (result.protocol == "kitti" && !name.ends_with("R40/moderate") && name != result.metric) continue;
    std::vector<std::string>& row = table.rows.emplace_back(1, name);
    for (const Scores& scores : result.results) {
      row.push_back(metric_text(scores.metrics, name));
      const Difference* change = difference_in(scores, name);
      if (&scores != &result.results.front()) row.push_back(change == nullptr ? "-" : change_text(*change));
    }
  }
  return table;
}

Table kitti_table(const ScoreResult& result, const Scores& scores) {
  Table table{.title = scores.name, .columns = {"", "R40 easy", "moderate", "hard", "R11 easy", "moderate", "hard"}};
  for (const std::string& name : result.metric_names) {
    if (!name.ends_with("/R40/easy") || !scores.metrics.contains(name)) continue;
    std::vector<std::string>& row = table.rows.emplace_back(1, name.substr(0, name.find("/R40")));
    for (const char* rest : {"/R40/easy", "/R40/moderate", "/R40/hard", "/R11/easy", "/R11/moderate", "/R11/hard"})
      row.push_back(metric_text(scores.metrics, row.front() + rest));
  }
  return table;
}

// Lists the classes that lose most in the last set of predictions. With a single set, it lists the weakest classes.
Table class_table(const ScoreResult& result, size_t most_rows) {
  const std::vector<ClassScores>& classes = result.results.front().classes;
  const Metrics& some = classes.front().metrics;
  const std::string metric = some.contains(result.metric) ? result.metric : some.begin()->first;
  const auto metrics_in = [](const Scores& scores, const std::string& id) {
    const auto found = std::ranges::find(scores.classes, id, &ClassScores::id);
    return found == scores.classes.end() ? Metrics{} : found->metrics;
  };
  std::vector<std::pair<double, const ClassScores*>> order;
  for (const ClassScores& each : classes) {
    const double last = metrics_in(result.results.back(), each.id)[metric];
    const double key = result.results.size() > 1 ? last - each.metrics.at(metric) : last;
    if (last >= 0 && (key != 0 || result.results.size() == 1)) order.emplace_back(key, &each);
  }
  std::ranges::sort(order);
  order.resize(std::min(order.size(), most_rows));
  Table table{
      .title = fmt::format("{} by class, {} first ({} of {})", metric,
                           result.results.size() > 1 ? "the largest drop" : "the lowest", order.size(), classes.size()),
      .columns = {"class", "labels"}};
  for (const Scores& scores : result.results) table.columns.push_back(scores.name);
  for (const auto& [key, each] : order) {
    table.rows.push_back({each->name.empty() ? each->id : each->name, std::to_string(each->labels)});
    for (const Scores& scores : result.results)
      table.rows.back().push_back(metric_text(metrics_in(scores, each->id), metric));
  }
  return table;
}

std::string change_sentence(const ScoreResult& result, const Scores& scores) {
  const Difference* change = difference_in(scores, result.metric);
  if (change == nullptr) return fmt::format("{} has no {} to compare.", scores.name, result.metric);
  const std::string opening = fmt::format("{} of {} against {}: {}", result.metric, scores.name,
                                          result.results.front().name, change_text(*change));
  if (std::isnan(change->low)) return opening + ".";
  if (change->low == 0 && change->high == 0) return opening + ". It is the same.";
  if (!change->significant && (change->low > 0 || change->high < 0) && std::abs(change->value) < smallest_shown)
    return opening + ". That is rounding.";
  if (!change->significant) return opening + ". Other samples could turn that round.";
  if (std::ranges::count(result.lower_is_better, result.metric) > 0)
    return opening + (change->low > 0 ? ". It is really worse." : ". It is really better.");
  return opening + (change->high < 0 ? ". The drop is real." : ". The gain is real.");
}

// With several sets of predictions, the summary is about the one whose metric drops most.
std::string score_summary(const ScoreResult& result) {
  if (result.results.empty()) return "";
  const Scores& first = result.results.front();
  if (result.results.size() == 1)
    return fmt::format("{} of {} is {}.", result.metric, first.name, metric_text(first.metrics, result.metric));
  const auto change_of = [&](const Scores& scores) {
    const Difference* change = difference_in(scores, result.metric);
    if (change == nullptr || std::isnan(change->value)) return -double{INFINITY};
    return std::ranges::count(result.lower_is_better, result.metric) > 0 ? -change->value : change->value;
  };
  return change_sentence(result,
                         *std::ranges::min_element(result.results.begin() + 1, result.results.end(), {}, change_of));
}

}  // namespace

Json json_of(const ScoreResult& result) {
  Json json = {{"protocol", result.protocol}, {"samples", result.samples},      {"metric", result.metric},
               {"results", Json::array()},    {"gates", json_of(result.gates)}, {"notes", result.notes}};
  if (!result.lower_is_better.empty()) json["lower_is_better"] = result.lower_is_better;
  for (const Scores& scores : result.results) {
    Json entry = {{"name", scores.name},
                  {"metrics", metrics_json(scores.metrics, result.metric_names)},
                  {"differences", Json::object()},
                  {"classes", Json::array()}};
    for (const auto& [metric, value, low, high, significant] : scores.differences)
      entry["differences"][metric] = {{"value", json_number(value)},
                                      {"low", json_number(low)},
                                      {"high", json_number(high)},
                                      {"significant", significant}};
    for (const auto& [id, name, labels, metrics] : scores.classes)
      entry["classes"].push_back(
          {{"id", id}, {"name", name}, {"labels", labels}, {"metrics", metrics_json(metrics, result.metric_names)}});
    json["results"].push_back(std::move(entry));
  }
  return json;
}

Json json_of(const std::vector<Gate>& gates) {
  Json json = Json::array();
  for (const Gate& gate : gates) json.push_back({{"text", gate.text}, {"holds", gate.holds}});
  return json;
}

void add_gates_and_notes(Document& document, const std::string& group, const std::vector<Gate>& gates,
                         const std::vector<std::string>& notes) {
  Section& section = document.sections.front();
  const bool is_unclear = document.verdict == Verdict::inconclusive;
  // The sentence beside a verdict must be the reason for it.
  if (const auto missed = std::ranges::find(gates, false, &Gate::holds); missed != gates.end())
    document.summary = missed->text;
  for (const Gate& gate : gates) {
    section.facts.push_back({gate.holds ? "Holds" : is_unclear ? "Unclear" : "Missed", gate.text});
    document.cases.push_back({group, fmt::format("gate {}", &gate - gates.data() + 1),
                              gate.holds   ? Verdict::match
                              : is_unclear ? Verdict::inconclusive
                                           : Verdict::mismatch,
                              gate.text});
  }
  for (const std::string& note : notes) section.facts.push_back({"Note", note});
}

void add_failures(Document& document, Json& fields, const std::string& group, const std::vector<Failure>& failures) {
  fields["failures"] = Json::array();
  for (const Failure& failure : failures) {
    fields["failures"].push_back(json_of(failure));
    document.sections.push_back({Verdict::error, failure.backend, {}, failure_facts(failure)});
    document.cases.push_back({group, failure.backend, Verdict::error, failure.message});
  }
  if (document.verdict != Verdict::error || failures.empty()) return;
  document.error = failures.front();
  document.summary = failures.front().backend + " gave no answer.";
}

Document score_document(const ScoreResult& result) {
  Document document{
      .verdict = result.verdict, .sections = {{.verdict = result.verdict}}, .provenance = result.provenance};
  Section& section = document.sections.front();
  const bool kitti = result.protocol == "kitti";
  for (const Scores& scores : result.results) {
    if (kitti) section.tables.push_back(kitti_table(result, scores));
    if (&scores != &result.results.front()) section.facts.push_back({"Change", change_sentence(result, scores)});
    if (result.gates.empty())
      document.cases.push_back({result.protocol, scores.name,
                                result.verdict == Verdict::inconclusive ? Verdict::inconclusive : Verdict::match,
                                result.metric + " " + metric_text(scores.metrics, result.metric)});
  }
  if (!kitti || result.results.size() > 1) section.tables.push_back(metric_table(result));
  if (!kitti && !result.results.empty() && result.results.front().classes.size() > 1) {
    section.page_tables = section.tables;
    section.tables.push_back(class_table(result, most_terminal_classes));
    section.page_tables.push_back(class_table(result, most_page_rows));
  }
  for (auto* tables : {&section.tables, &section.page_tables})
    std::erase_if(*tables, [](const Table& table) { return table.rows.empty(); });
  section.figures = figures_of(result);
  document.summary = score_summary(result);
  add_gates_and_notes(document, result.protocol, result.gates, result.notes);
  return document;
}

Document describe(const ScoreResult& result) {
  Document document = score_document(result);
  document.job = "score";
  document.sections.front().title = result.protocol == "kitti" ? "KITTI scores on " + counted(result.samples, "frame")
                                                               : "COCO scores on " + counted(result.samples, "picture");
  document.fields = dump_json(json_of(result));
  return document;
}

}  // namespace twinrun
