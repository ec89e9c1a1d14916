// The Markdown renderer.
#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "describe/view_json.h"
#include "render/escape.h"
#include "twinrun/report.h"

namespace twinrun {
namespace {

constexpr size_t most_facts = 12;
constexpr size_t most_rows = 10;
// GitHub takes a comment of up to 65,536 characters.
constexpr size_t most_bytes = 40'000;

std::string escaped(const std::string& text) {
  std::string result;
  for (const char c : printable(shortened(text, 600), true)) {
    if (std::string_view("\\`*_[]<>|&~$#").find(c) != std::string_view::npos) result += '\\';
    result += c == '\n' ? std::string("<br>") : std::string(1, c);
    // An invisible word joiner after @ keeps GitHub from notifying a user whose name appears in a log.
    if (c == '@') result += "&#8288;";
  }
  return result;
}

std::string verdict_mark(std::optional<Verdict> verdict) {
  return verdict ? uppercase(std::string(to_string(*verdict))) + ": " : "";
}

std::string row_text(std::vector<std::string> cells, size_t columns) {
  cells.resize(columns);
  std::ranges::transform(cells, cells.begin(), escaped);
  return fmt::format("| {} |\n", join(cells, " | "));
}

std::string markdown_table(const Table& table) {
  const size_t columns = table.columns.size();
  std::string text = table.title.empty() ? "" : fmt::format("**{}**\n\n", escaped(table.title));
  text += row_text(table.columns, columns) + row_text(std::vector<std::string>(columns, "---"), columns);
  for (const auto& row : std::span(table.rows).first(std::min(table.rows.size(), most_rows)))
    text += row_text(row, columns);
  return text +
         (table.rows.size() > most_rows ? fmt::format("\nand {} more rows\n\n", table.rows.size() - most_rows) : "\n");
}

std::string markdown_facts(const std::vector<Fact>& facts) {
  std::string text;
  for (const Fact& fact : std::span(facts).first(std::min(facts.size(), most_facts)))
    text += fmt::format("- **{}:** {}\n", escaped(fact.label), escaped(fact.text));
  if (facts.size() > most_facts) text += fmt::format("- and {} more\n", facts.size() - most_facts);
  return text.empty() ? "" : text + "\n";
}

}  // namespace

std::string to_markdown(const Document& document) {
  std::string text = fmt::format("### {}{}\n\n", verdict_mark(document.verdict), escaped(summary_of(document)));
  std::vector<const Section*> sections;
  for (const Section& section : document.sections) sections.push_back(&section);
  std::ranges::stable_sort(sections, std::greater(), &Section::verdict);
  for (const Section* section : sections) {
    if (text.size() > most_bytes) return text + "The rest is left out. `--html` has all of it.\n";
    if (sections.size() > 1)
      text += fmt::format("#### {}{}\n\n", verdict_mark(section->verdict), escaped(section->title));
    text += markdown_facts(section->facts);
    for (const Table& table : section->tables) text += text.size() > most_bytes ? "" : markdown_table(table);
  }
  const std::string command = repeating_command(document.provenance);
  return command.empty() ? text : text + fmt::format("<sub>{}</sub>\n", escaped(command));
}

}  // namespace twinrun
