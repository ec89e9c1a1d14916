// Describes the result of a suite as a Document.
#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/suite_json.h"

namespace twinrun {
namespace {

constexpr size_t most_listed = 20;

std::string ending_text(const Ending& ending) {
  if (ending.how == "twinrun_unsupported") return "a type that twinrun lacks";
  if (ending.how == "passed" || ending.how == "skipped") return ending.how;
  return fmt::format("{} at {}", ending.how == "no_reference" ? "no reference" : ending.how, ending.stage);
}

// Outcomes that fail the suite are in capitals, which is also how the HTML table knows to highlight them.
std::string outcome_text(const SuiteCase& tested) {
  if (tested.outcome == "xpassed") return "XPASSED: it was expected to fail";
  if (ending_text(tested.ending) == tested.outcome) return tested.outcome;
  return fmt::format("{}: {}", tested.outcome == "failed" ? "FAILED" : tested.outcome, ending_text(tested.ending));
}

std::string totals_text(const SuiteTotals& totals) {
  std::vector<std::string> parts;
  for (const auto& [count, name] : {std::pair{totals.failed, "failed"},
                                    {totals.xpassed, "xpassed"},
                                    {totals.passed, "passed"},
                                    {totals.xfailed, "xfailed"},
                                    {totals.skipped, "skipped"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, name));
  }
  return parts.empty() ? "no case" : join(parts, ", ");
}

std::string case_details(const SuiteCase& tested) {
  std::vector<std::string> lines = {tested.message};
  if (!tested.expected.empty()) lines.push_back("Expected: " + tested.expected);
  if (tested.before && !tested.change.empty()) lines.push_back("In the baseline: " + ending_text(*tested.before));
  for (const Culprit& culprit : tested.culprits) {
    lines.push_back(fmt::format("Culprit: {}. {}", join(culprit.descriptions, "; "), culprit.detail));
    if (!culprit.repro.empty()) lines.push_back("Reproducer: " + culprit.repro);
  }
  lines.push_back(tested.log);
  std::erase(lines, "");
  return join(lines, "\n");
}

Table backend_table(const SuiteResult& result) {
  Table table{.columns = {"back end", "version", "passed", "failed", "xfailed", "xpassed", "skipped"}};
  for (const std::string& backend : result.backends) {
    std::vector<SuiteCase> own;
    std::ranges::copy_if(result.cases, std::back_inserter(own),
                         [&](const SuiteCase& each) { return each.backend == backend; });
    const SuiteTotals totals = totals_of(own);
    table.rows.push_back({backend, own.empty() ? "" : std::ranges::max(own, {}, &SuiteCase::version).version});
    for (const size_t count : {totals.passed, totals.failed, totals.xfailed, totals.xpassed, totals.skipped})
      table.rows.back().push_back(std::to_string(count));
  }
  return table;
}

Table ending_table(const SuiteResult& result) {
  std::map<std::string, std::map<std::string, size_t>> counts;
  for (const SuiteCase& tested : result.cases) {
    if (tested.ending.how != "passed") ++counts[ending_text(tested.ending)][tested.backend];
  }
  Table table{.title = "How the others ended", .columns = {"ending"}};
  table.columns.insert(table.columns.end(), result.backends.begin(), result.backends.end());
  for (auto& [ending, by_backend] : counts) {
    table.rows.push_back({ending});
    for (const std::string& backend : result.backends) table.rows.back().push_back(std::to_string(by_backend[backend]));
  }
  return table;
}

// The table has one row for each model. Models that fail the suite come first.
Table model_table(const SuiteResult& result) {
  struct Row {
    std::vector<std::string> cells;
    std::string details;
    Verdict verdict = Verdict::match;
  };
  const bool has_baseline =
      std::ranges::any_of(result.cases, [](const SuiteCase& each) { return each.before || !each.change.empty(); });
  Table table{.title = "Models by back ends", .columns = {"model"}};
  table.columns.insert(table.columns.end(), result.backends.begin(), result.backends.end());
  if (has_baseline) table.columns.emplace_back("since the baseline");
  std::vector<Row> rows;
  for (const SuiteCase& tested : result.cases) {
    if (rows.empty() || rows.back().cells.front() != tested.model) {
      rows.push_back({std::vector<std::string>(table.columns.size(), "-")});
      rows.back().cells.front() = tested.model;
    }
    Row& row = rows.back();
    const auto column =
        static_cast<size_t>(std::ranges::find(result.backends, tested.backend) - result.backends.begin()) + 1;
    if (column <= result.backends.size()) row.cells[column] = outcome_text(tested);
    if (!tested.change.empty() && row.cells.back() != "BROKE")
      row.cells.back() = tested.change == "broke" ? "BROKE" : tested.change;
    if (const std::string details = case_details(tested); !details.empty())
      row.details += fmt::format("{}{}: {}", row.details.empty() ? "" : "\n\n", tested.backend, details);
    row.verdict = std::max(row.verdict, verdict_of(tested));
  }
  std::ranges::stable_sort(rows, std::greater(), &Row::verdict);
  for (Row& row : rows) {
    table.rows.push_back(std::move(row.cells));
    table.details.push_back(std::move(row.details));
  }
  return table;
}

std::vector<Fact> case_facts(const SuiteResult& result) {
  std::vector<Fact> facts;
  size_t failing = 0;
  std::map<std::string, std::vector<std::string>> changes;
  if (!result.gone.empty()) changes["gone"] = result.gone;
  for (const SuiteCase& tested : result.cases) {
    const std::string name = fmt::format("{} on {}", tested.model, tested.backend);
    if (!tested.change.empty()) changes[tested.change].push_back(name);
    if (verdict_of(tested) == Verdict::match || ++failing > most_listed) continue;
    std::string text = tested.outcome == "failed" ? fmt::format("{}: {}: {}", name, ending_text(tested.ending),
                                                                first_line(tested.message, 240))
                                                  : name;
    if (!tested.expected.empty()) text += "\nexpected: " + first_line(tested.expected, 240);
    if (const size_t end = tested.message.find('\n'); tested.ending.how == "mismatch" && end != std::string::npos)
      text += "\n" + first_line(tested.message.substr(end + 1), 240);
    for (const Culprit& culprit : tested.culprits)
      text += fmt::format("\nculprit: {}{}{}", quoted_list(culprit.nodes),
                          culprit.repro.empty() ? "" : "; reproducer: ", culprit.repro);
    facts.push_back({tested.outcome == "failed" ? "Failed" : "Xpassed", text});
  }
  if (failing > most_listed)
    facts.push_back({"Failed", fmt::format("{} more; --html and --json have all", failing - most_listed)});
  for (const auto& [change, names] : changes)
    facts.push_back({"Baseline", fmt::format("{} {}: {}", names.size(), change, quoted_list(names))});
  if (changes.empty() && !result.cases.empty() && result.cases.front().before)
    facts.push_back({"Baseline", "nothing has changed"});
  return facts;
}

Document listing(const SuiteResult& result) {
  Table table{.columns = {"model", "back end", "tags"}};
  for (const SuiteCase& tested : result.cases)
    table.rows.push_back({tested.model, tested.backend, join(tested.tags, ", ")});
  return {.sections = {{.title = fmt::format("{} in {}", counted(result.cases.size(), "case"), result.suite),
                        .tables = {table}}}};
}

Document outcomes(const SuiteResult& result) {
  const SuiteTotals totals = totals_of(result.cases);
  const std::string part = result.shard ? fmt::format(", shard {}/{}", result.shard->index, result.shard->count) : "";
  Section section{.verdict = result.verdict,
                  .title = fmt::format("{}{}: {}", result.suite, part, totals_text(totals)),
                  .tables = {backend_table(result), ending_table(result)},
                  .facts = case_facts(result)};
  std::erase_if(section.tables, [](const Table& table) { return table.rows.empty(); });
  section.page_tables = section.tables;
  section.page_tables.insert(section.page_tables.begin() + (section.tables.empty() ? 0 : 1), model_table(result));
  if (result.verdict == Verdict::mismatch)
    section.facts.push_back({"Try",
                             "--only NAME runs one model, and --locate finds the node behind a mismatch. "
                             "--update-expectations accepts what is known."});
  if (totals.xfailed + totals.xpassed > 0)
    section.facts.push_back(
        {"Note",
         "xfailed: it failed as expected. xpassed: it passed although a failure was expected, which fails the run."});
  if (result.resumed > 0)
    section.facts.push_back({"Resumed", counted(result.resumed, "case") + " from the earlier run"});
  for (const std::string& note : result.notes) section.facts.push_back({"Note", note});
  Document document{.sections = {section}};
  const size_t bad = totals.failed + totals.xpassed;
  document.summary = bad > 0 ? fmt::format("{} of {} did not end as expected: {}.", bad,
                                           counted(result.cases.size(), "case"), totals_text(totals))
                     : result.verdict == Verdict::match
                         ? fmt::format("Every case ended as expected: {}.", totals_text(totals))
                         : "Every case was skipped, so nothing was tested.";
  document.sections.back().facts.push_back(
      {"Total", fmt::format("{} in {:.1f} s", totals_text(totals), result.seconds)});
  for (const SuiteCase& tested : result.cases) {
    const std::string details = case_details(tested);
    document.cases.push_back({tested.backend, tested.model, verdict_of(tested),
                              outcome_text(tested) + (details.empty() ? "" : ": " + details),
                              tested.outcome == "skipped" || tested.outcome == "xfailed", tested.seconds});
  }
  if (bad == 0 && result.verdict != Verdict::match)
    document.cases.push_back({"suite", result.suite, Verdict::inconclusive, document.summary});
  return document;
}

}  // namespace

Document describe(const SuiteResult& result) {
  Document document = result.verdict ? outcomes(result) : listing(result);
  document.job = "suite";
  document.verdict = result.verdict;
  document.provenance = result.provenance;
  document.fields = dump_json(json_of(result));
  return document;
}

}  // namespace twinrun
