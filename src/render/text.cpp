// The terminal renderer.
#include "core/text.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "render/escape.h"
#include "render/folding.h"
#include "twinrun/report.h"

namespace twinrun {
namespace {

std::string styled(const std::string& text, std::string_view style, bool color) {
  return color ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : text;
}

std::string verdict_word(Verdict verdict, bool color) {
  constexpr std::array<std::string_view, 4> styles = {"1;32", "1;33", "1;35", "1;31"};
  return styled(uppercase(std::string(to_string(verdict))), styles[static_cast<size_t>(verdict)], color);
}

std::string table_text(const Table& table, bool color) {
  std::vector<std::vector<std::string>> rows = {table.columns};
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  std::vector<size_t> widths(table.columns.size());
  for (auto& row : rows) {
    row.resize(widths.size());
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      if (!is_fold(row)) widths[i] = std::max(widths[i], display_width(row[i]));
    }
  }
  std::string text = table.title.empty() ? "" : printable(table.title) + "\n";
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += "  " + row[i] + std::string(is_fold(row) ? 0 : widths[i] - display_width(row[i]), ' ');
    line.erase(line.find_last_not_of(' ') + 1);
    text += styled(line, "2", color && &row == &rows.front()) + "\n";
  }
  return text;
}

// What a reader wants first, in this order. Facts of one rank keep theirs, so advice stays beside its cause.
size_t rank_of(const Fact& fact) {
  constexpr std::array first = {"Preprocessing", "Network", "Postprocessing", "Cause", "Not run", "Try"};
  if (std::ranges::count(first, fact.label) > 0) return 0;
  if (fact.label == "Culprit" || fact.label == "Repro" || fact.label == "First") return 1;
  return fact.label == "Differs" || fact.label == "Missed" || fact.label == "Unranked" ? 2 : 3;
}

// Those of one rank.
std::string facts_text(const std::vector<Fact>& facts, size_t rank, bool color) {
  size_t width = 8;
  for (const Fact& fact : facts) width = std::max(width, fact.label.size());
  std::string text;
  for (const Fact& fact : facts) {
    if (rank_of(fact) != rank) continue;
    text += styled(fmt::format("{:{}}", printable(fact.label), width + 2), "1", color);
    for (const char c : printable(fact.text, true)) text.append(1, c).append(c == '\n' ? width + 2 : 0, ' ');
    text += '\n';
  }
  return text;
}

}  // namespace

std::string to_text(const Document& document, bool color) {
  std::string text;
  for (const Section& section : document.sections) {
    if (!text.empty()) text += '\n';
    if (section.verdict) text += verdict_word(*section.verdict, color) + "  ";
    if (section.verdict || !section.title.empty()) text += printable(section.title) + "\n";
    // The reason for a verdict comes before the tables, which may all be about what has passed.
    for (size_t rank = 0; rank < 3; ++rank) text += facts_text(section.facts, rank, color);
    for (const Table& table : section.tables) text += table_text(table, color);
    text += facts_text(section.facts, 3, color);
  }
  return text;
}

std::string to_short_text(const Document& document, bool color) { return to_text(folded(document), color); }

}  // namespace twinrun
