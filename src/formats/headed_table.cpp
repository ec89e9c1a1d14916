#include "formats/headed_table.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "core/fail.h"
#include "core/text.h"
#include "formats/json_table.h"

namespace twinrun {
namespace {

// Titles and comments may stand above the header, in this many rows.
constexpr size_t most_title_rows = 20;
// So many first rows show the separator.
constexpr size_t most_voting_rows = 1000;

std::string with_plain_line_ends(const std::string& text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

size_t width_of(const Row& row) { return without_empty_end(row).cells.size(); }

// The rows that are not blank, with the empty cells at their ends.
struct SplitText {
  std::vector<Row> rows;
  std::vector<size_t> stray_quotes;  // The lines on which such rows start.
};

SplitText split_rows(std::string_view text, char separator, size_t most) {
  SplitText found;
  for (CsvRows reader(text, separator); !reader.is_done() && found.rows.size() < most;) {
    Row row = reader.next();
    if (reader.had_stray_quote()) found.stray_quotes.push_back(row.line);
    // A table that was copied from Markdown stands between fences, and a spreadsheet may declare its separator.
    const bool is_fence =
        width_of(row) == 1 && row.cells[0].starts_with("```") && row.cells[0].find_first_of(" \n") == std::string::npos;
    const bool is_declaration = found.rows.empty() && row.cells[0].starts_with("sep=");
    if (width_of(row) > 0 && !is_fence && !is_declaration) found.rows.push_back(std::move(row));
  }
  return found;
}

bool is_comment_row(const Row& row, const HeaderSigns& signs) {
  return row.cells[0].starts_with('#') && row.cells[0] != "#" && std::ranges::none_of(row.cells, signs.is_data);
}

// Numbers head the columns of a table that has one for each class, and those that pandas was given no names for.
bool can_be_header(const Row& first, std::span<const Row> rest) {
  std::vector<double> numbers;
  for (size_t column = 0; column < first.cells.size(); ++column) {
    const std::string& word = first.cells[column];
    const auto is_repeated = [&](const Row& row) { return HeadedTable::cell(row, column) == word; };
    if (const auto number = number_in(plain_value(word))) {
      numbers.push_back(*number);
    } else if (!word.empty() && std::ranges::any_of(rest, is_repeated)) {
      return false;
    }
  }
  if (numbers.empty() || first.cells.front().empty()) return true;
  const bool are_marks = std::ranges::all_of(numbers, [](double each) { return each == 0 || each == 1; });
  const bool are_distinct = std::set(numbers.begin(), numbers.end()).size() == numbers.size();
  return numbers.size() > 1 && numbers.size() < width_of(first) && are_distinct && (!are_marks || numbers[0] == 0);
}

// A row of data may hold a word such as "question" too. So a row with a known heading is the header only if no row
// above it can be: each is narrower or leaves that column unnamed, or in a table of one column is set off by a blank
// line.
std::optional<size_t> header_by_heading(std::span<const Row> rows, const HeaderSigns& signs) {
  for (size_t place = 0; place < std::min(rows.size(), most_title_rows); ++place) {
    const Row& row = rows[place];
    const auto column = HeadedTable{row.cells}.column_among(signs.headings);
    if (!column || std::ranges::any_of(row.cells, signs.is_data)) continue;
    const auto is_number = [](const std::string& cell) { return number_in(cell).has_value(); };
    const bool is_set_off = place > 0 && row.line > rows[place - 1].line + 1 &&
                            (place + 1 == rows.size() || rows[place + 1].line == row.line + 1);
    const auto is_title = [&](const Row& above) {
      if (is_comment_row(above, signs)) return true;
      if (width_of(row) == 1) return is_set_off;
      return (width_of(above) < width_of(row) || above.cells[*column].empty()) &&
             std::ranges::none_of(row.cells, is_number);
    };
    return std::ranges::all_of(rows.first(place), is_title) ? std::optional(place) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<size_t> header_by_looks(std::span<const Row> rows, const HeaderSigns& signs) {
  const auto is_above = [&](const Row& row) {
    return is_comment_row(row, signs) ||
           (width_of(row) == 1 && !signs.is_data(row.cells[0]) && !number_in(row.cells[0]));
  };
  const auto first = std::ranges::find_if_not(rows, is_above);
  if (rows.end() - first < 2 || std::ranges::any_of(first->cells, signs.is_data) ||
      !can_be_header(*first, {first + 1, rows.end()}))
    return std::nullopt;
  return first - rows.begin();
}

std::optional<char> separator_of_header(const std::string& text, const fs::path& path, const HeaderSigns& signs) {
  std::optional<char> best;
  size_t widest = 0;
  for (const char separator : std::string_view(extension_of(path) == ".tsv" ? "\t,;|" : ",;\t|")) {
    const std::vector<Row> rows = split_rows(text, separator, most_title_rows + 1).rows;
    const auto place = header_by_heading(rows, signs);
    if (place && rows[*place].cells.size() > widest)
      std::tie(best, widest) = std::pair(separator, rows[*place].cells.size());
  }
  return best;
}

// A comma comes last, since it also stands inside names and numbers.
std::optional<char> separator_of_most_rows(const std::string& text) {
  std::optional<char> best;
  size_t most = 0;
  for (const char separator : {'\t', '|', ';', ','}) {
    const std::vector<Row> rows = split_rows(text, separator, most_voting_rows).rows;
    const auto count =
        static_cast<size_t>(std::ranges::count_if(rows, [](const Row& row) { return width_of(row) > 1; }));
    if (count > std::max(most, rows.size() / 2)) std::tie(best, most) = std::pair(separator, count);
  }
  return best;
}

std::optional<HeadedTable> read_separated(const std::string& text, const fs::path& path, const HeaderSigns& signs) {
  const bool by_heading = !signs.headings.empty();
  std::vector<Line> start = {{1, std::string(trimmed(trimmed(text).substr(0, trimmed(text).find('\n'))))}};
  auto separator = take_declared_separator(start);
  if (!separator) separator = by_heading ? separator_of_header(text, path, signs) : separator_of_most_rows(text);
  if (!separator) return std::nullopt;
  auto [rows, stray_quotes] = split_rows(text, *separator, SIZE_MAX);
  const auto place = by_heading ? header_by_heading(rows, signs) : header_by_looks(rows, signs);
  if (!place) return std::nullopt;
  const auto stray = std::ranges::upper_bound(stray_quotes, rows[*place].line);
  if (stray != stray_quotes.end() && (*separator == ',' || *separator == ';'))
    fail_input("{}:{}: a cell opens a quote, and does not end with one. Inside quotes, write a quote as two",
               path.string(), *stray);
  const std::vector<std::string> named = without_empty_end(rows[*place]).cells;
  HeadedTable table{named};
  if (rows[*place].cells.size() > named.size()) table.header.emplace_back();
  for (Row& row : std::span(rows).subspan(*place + 1)) {
    // Files that were joined repeat their header.
    row = without_empty_end(std::move(row));
    if (row.cells != named) table.rows.push_back(std::move(row));
  }
  // R writes no heading for the numbers of the rows.
  const auto is_numbered = [&](const Row& row) {
    return row.cells.size() == named.size() + 1 && number_in(row.cells[0]);
  };
  if (*separator == '\t' && table.header == named && !table.rows.empty() &&
      std::ranges::all_of(table.rows, is_numbered))
    table.header.insert(table.header.begin(), "");
  return table;
}

}  // namespace

std::optional<size_t> HeadedTable::column(const std::string& heading) const {
  const auto plain = [](const std::string& name) { return join(split(lowercase(name), " -"), "_"); };
  const auto found = std::ranges::find(header, plain(heading), plain);
  return found == header.end() ? std::nullopt : std::optional(static_cast<size_t>(found - header.begin()));
}

std::optional<size_t> HeadedTable::column_among(const std::vector<std::string>& headings) const {
  for (const std::string& heading : headings) {
    if (const auto found = column(heading)) return found;
  }
  return std::nullopt;
}

bool HeadedTable::is_index(size_t column) const {
  const std::string name = lowercase(header[column]);
  return name.empty() || name.starts_with("unnamed:") || name == "index" || name == "#";
}

bool is_table_file(const fs::path& path) {
  return std::ranges::count(std::array{".csv", ".tsv", ".json", ".jsonl", ".ndjson"}, extension_of(path)) > 0;
}

std::optional<HeadedTable> read_headed_table(const fs::path& path, const HeaderSigns& signs) {
  const std::string text = with_plain_line_ends(read_text(path));
  if (extension_of(path).find("json") != std::string::npos) return read_json_table(text, path, signs.headings);
  return read_separated(text, path, signs);
}

}  // namespace twinrun
