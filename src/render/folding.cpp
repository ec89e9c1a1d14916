#include "render/folding.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/text.h"

namespace twinrun {
namespace {

constexpr size_t most_unfolded_rows = 40;
constexpr size_t rows_around_a_mark = 2;
constexpr size_t most_fact_lines = 20;
constexpr size_t most_like_facts = 5;
constexpr std::string_view fold_opening = "... ";
constexpr std::string_view how_to_unfold = "--all-rows shows them";

using Row = std::vector<std::string>;

// A table of layers writes the status of those that matter in capitals.
bool is_marked(const Row& row) { return row.front() == uppercase(row.front()); }

std::string fold_text(std::span<const Row> rows) {
  std::map<std::string, size_t> counts;
  for (const Row& row : rows) ++counts[row.front()];
  std::vector<std::string> parts;
  for (const auto& [status, count] : counts) parts.push_back(fmt::format("{} {}", count, status));
  return fmt::format("{}{}: {} ({})", fold_opening, counted(rows.size(), "row"), join(parts, ", "), how_to_unfold);
}

// Other tables have no status by which their rows would be alike.
Table folded_table(const Table& table) {
  if (table.title != "Layers" || table.rows.size() <= most_unfolded_rows) return table;
  std::vector<bool> is_shown(table.rows.size());
  for (size_t i = 0, marks = 0; i < table.rows.size(); ++i) {
    const bool is_end = i == 0 || i + 1 == table.rows.size();
    if (!is_end && (!is_marked(table.rows[i]) || ++marks > most_like_facts)) continue;
    const size_t reach = is_end ? 0 : rows_around_a_mark;
    for (size_t k = i - std::min(i, reach); k <= std::min(i + reach, is_shown.size() - 1); ++k) is_shown[k] = true;
  }
  Table result{.title = table.title, .columns = table.columns};
  for (size_t first = 0, end = 1; first < table.rows.size(); first = end++) {
    while (!is_shown[first] && !is_shown[end]) ++end;
    result.rows.push_back(end - first == 1 ? table.rows[first]
                                           : Row{fold_text(std::span(table.rows).subspan(first, end - first))});
  }
  return result;
}

std::string cut_short(const std::string& text) {
  std::vector<std::string> lines = split(text, "\n");
  const size_t count = lines.size();
  if (count <= most_fact_lines) return text;
  lines.resize(most_fact_lines);
  lines.back() = fmt::format("{}{} more lines ({})", fold_opening, count - most_fact_lines + 1, how_to_unfold);
  return join(lines, "\n");
}

// A model with hundreds of wrong outputs has as many causes and patterns. Notes may each matter, and all stay.
std::vector<Fact> folded_facts(const std::vector<Fact>& facts) {
  std::vector<Fact> result;
  std::map<std::string, size_t> seen;
  for (const Fact& fact : facts) {
    const bool may_fold = fact.label == "Cause" || fact.label == "Try" || fact.label == "Where" ||
                          fact.label == "Culprit" || fact.label == "Repro";
    const size_t place = may_fold ? ++seen[fact.label] : 0;
    if (place <= most_like_facts) {
      result.push_back({fact.label, fact.label == "Differs" ? cut_short(fact.text) : fact.text});
    } else if (place == most_like_facts + 1) {
      const auto left = static_cast<size_t>(std::ranges::count(facts, fact.label, &Fact::label)) - most_like_facts;
      result.push_back({fact.label, fmt::format("{}{} more ({})", fold_opening, left, how_to_unfold)});
    }
  }
  return result;
}

}  // namespace

Document folded(const Document& document) {
  Document result;
  for (const Section& section : document.sections) {
    Section& shorter = result.sections.emplace_back(
        Section{.verdict = section.verdict, .title = section.title, .facts = folded_facts(section.facts)});
    for (const Table& table : section.tables) shorter.tables.push_back(folded_table(table));
  }
  return result;
}

bool is_fold(const Row& row) {
  return !row.empty() && row.front().starts_with(fold_opening) &&
         std::all_of(row.begin() + 1, row.end(), [](const std::string& cell) { return cell.empty(); });
}

}  // namespace twinrun
