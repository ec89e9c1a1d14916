#include "evaluation/dataset/headed_table.h"

#include <algorithm>
#include <set>
#include <span>

#include "core/text.h"

namespace twinrun {
namespace {

// The one that most lines have. A comma comes last, since it also stands inside names and numbers.
std::optional<char> listed_separator(const std::vector<Line>& lines) {
  std::optional<char> best;
  ptrdiff_t most = std::ssize(lines) / 2;
  for (const char separator : {'\t', '|', ';', ','}) {
    const auto count =
        std::ranges::count_if(lines, [&](const Line& line) { return cells_of(line.text, separator).size() > 1; });
    if (count > most) std::tie(best, most) = std::pair(separator, count);
  }
  return best;
}

// Numbers head the columns of a table that has one for each class, and those that pandas was given no names for.
bool can_be_header(const Row& first, std::span<const Row> rest) {
  std::vector<double> numbers;
  for (size_t column = 0; column < first.cells.size(); ++column) {
    const std::string& word = first.cells[column];
    const auto is_repeated = [&](const Row& row) { return HeadedTable::cell(row, column) == word; };
    if (const auto number = number_in(word)) {
      numbers.push_back(*number);
    } else if (!word.empty() && std::ranges::any_of(rest, is_repeated)) {
      return false;
    }
  }
  if (numbers.empty() || first.cells.front().empty()) return true;
  const bool are_marks = std::ranges::all_of(numbers, [](double each) { return each == 0 || each == 1; });
  const bool are_distinct = std::set(numbers.begin(), numbers.end()).size() == numbers.size();
  return numbers.size() > 1 && numbers.size() < first.cells.size() && are_distinct && (!are_marks || numbers[0] == 0);
}

}  // namespace

std::optional<size_t> HeadedTable::column(const std::string& heading) const {
  const auto found = std::ranges::find(header, lowercase(heading), lowercase);
  return found == header.end() ? std::nullopt : std::optional(static_cast<size_t>(found - header.begin()));
}

bool HeadedTable::is_index(size_t column) const {
  const std::string name = lowercase(header[column]);
  return name.empty() || name.starts_with("unnamed:") || name == "index" || name == "#";
}

std::optional<HeadedTable> read_headed_table(const fs::path& path,
                                             const std::function<bool(const std::string&)>& is_data) {
  std::vector<Line> lines = read_lines(path);
  std::optional<char> separator = take_declared_separator(lines);
  if (!separator) separator = listed_separator(lines);
  if (!separator) return std::nullopt;
  std::vector<Row> rows;
  for (const Line& line : lines) {
    if (Row row{line.number, cells_of(line.text, *separator)}; !row.cells.empty()) rows.push_back(std::move(row));
  }
  const auto is_comment = [&](const Row& row) {
    return row.cells[0].starts_with('#') && row.cells[0] != "#" && std::ranges::none_of(row.cells, is_data);
  };
  std::erase_if(rows, is_comment);
  const auto is_title = [&](const Row& row) {
    return row.cells.size() == 1 && !is_data(row.cells[0]) && !number_in(row.cells[0]);
  };
  const auto first = std::ranges::find_if_not(rows, is_title);
  if (rows.end() - first < 2 || std::ranges::any_of(first->cells, is_data) ||
      !can_be_header(*first, {first + 1, rows.end()}))
    return std::nullopt;
  HeadedTable table{first->cells, {first + 1, rows.end()}};
  // Lines lose their outer tabs when they are read, and with them the empty heading of an index.
  const auto is_longer = [&](const Row& row) { return row.cells.size() == table.header.size() + 1; };
  if (*separator == '\t' && std::ranges::all_of(table.rows, is_longer) && number_in(table.rows[0].cells[0]))
    table.header.insert(table.header.begin(), "");
  const Line& heading = *std::ranges::find(lines, first->line, &Line::number);
  if (heading.text.ends_with(*separator)) table.header.emplace_back();
  return table;
}

}  // namespace twinrun
