#include "data/prose.h"

#include <algorithm>

#include <simdjson.h>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

void require_utf8(const std::string& text, const fs::path& path, size_t line) {
  if (!simdjson::validate_utf8(text)) fail_input("{}:{} is not UTF-8. Save the file as UTF-8", path.string(), line);
}

// A list or an object as JSON or Python writes it, which is how pandas saves one in a cell.
bool is_printed_structure(const std::string& text) {
  const auto starts_so = [&](const char* start) { return text.starts_with(start); };
  return (text.ends_with(']') && std::ranges::any_of(std::array{"[{", "[\"", "['"}, starts_so)) ||
         (text.ends_with('}') && std::ranges::any_of(std::array{"{\"", "{'"}, starts_so));
}

}  // namespace

std::vector<Line> read_prose_lines(const fs::path& path) {
  std::vector<Line> lines = read_lines(path);
  for (const Line& line : lines) require_utf8(line.text, path, line.number);
  if (!lines.empty() && std::ranges::all_of(lines, is_printed_structure, &Line::text))
    fail_input(
        "each line of {} is a list or an object, and plain text was expected. If it is JSON Lines, name it .jsonl",
        path.string());
  return lines;
}

std::vector<std::string> prose_column(const HeadedTable& table, size_t column, const fs::path& path) {
  std::vector<std::string> cells;
  for (const Row& row : table.rows) {
    if (row.cells.size() > table.header.size())
      fail_input("{}:{} has {}, and the header has {}. Put quotes around a text that holds the separator",
                 path.string(), row.line, counted(row.cells.size(), "cell"), table.header.size());
    require_utf8(cells.emplace_back(HeadedTable::cell(row, column)), path, row.line);
  }
  // JSON itself tells a string from a list.
  const auto printed = std::ranges::find_if(cells, is_printed_structure);
  const auto is_prose = [](const std::string& cell) { return !cell.empty() && !is_printed_structure(cell); };
  const bool is_printed = extension_of(path).find("json") == std::string::npos && printed != cells.end() &&
                          std::ranges::none_of(cells, is_prose);
  if (is_printed || table.nested.contains(column))
    fail_input(
        "{}:{} has a list or an object under '{}', and text was expected. Join a list of words into one text, and "
        "turn a chat into one with the tokenizer's apply_chat_template",
        path.string(),
        is_printed ? table.rows[static_cast<size_t>(printed - cells.begin())].line : table.nested.at(column),
        table.header[column]);
  return cells;
}

std::optional<size_t> chosen_column(const HeadedTable& table, const std::string& chosen,
                                    const std::vector<std::string>& usual, const fs::path& path) {
  if (chosen.empty()) return table.column_among(usual);
  const auto column = table.column(chosen);
  if (!column) fail_input("{} has no column '{}'; it has {}", path.string(), chosen, quoted_list(table.header));
  return column;
}

}  // namespace twinrun
