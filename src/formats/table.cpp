#include "formats/table.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::vector<std::string> cells_of(const std::string& line, char separator) {
  std::vector<std::string> cells = without_empty_end(CsvRows(line, separator).next()).cells;
  for (std::string& cell : cells) cell = plain_value(std::move(cell));
  return cells;
}

// Guesses the line's separator. A result of ' ' means any run of spaces and tabs.
char separator_of(const std::string& line) {
  std::string bare;
  bool quoted = false;
  for (const char c : line) {
    quoted = quoted != (c == '"');
    bare += quoted ? '"' : c;
  }
  for (const char separator : {';', '|'}) {
    if (std::ranges::count(bare, separator) > (std::ranges::count(bare, ',') > 2 ? 2 : 0)) return separator;
  }
  size_t commas = 0;
  size_t inside_numbers = 0;
  size_t gaps_before_numbers = 0;
  for (size_t i = 1; i + 1 < bare.size(); ++i) {
    commas += bare[i] == ',' ? 1 : 0;
    inside_numbers += bare[i] == ',' && is_digit(bare[i - 1]) && is_digit(bare[i + 1]) ? 1 : 0;
    const bool is_gap = bare[i] == ' ' || bare[i] == '\t';
    gaps_before_numbers += is_gap && (is_digit(bare[i + 1]) || bare[i + 1] == '-') ? 1 : 0;
  }
  const bool decimal_commas = commas == inside_numbers && gaps_before_numbers >= 3;
  if ((commas > 0 && !decimal_commas) || bare.starts_with(',')) return ',';
  return std::ranges::count(bare, '\t') >= 3 ? '\t' : ' ';
}

// A single line can mislead, as a short one with a decimal comma does. Lines of one cell show no separator.
char separator_of(const std::vector<Line>& lines) {
  constexpr size_t most_voters = 1000;
  std::map<char, size_t> votes;
  for (const Line& line : std::span(lines).first(std::min(lines.size(), most_voters))) {
    const char separator = separator_of(line.text);
    const bool is_first = &line == &lines.front();
    if (cells_of(line.text, separator).size() > 1) votes[separator] += is_first ? 1 : 2;
  }
  return votes.empty() ? ' ' : std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

// A row that starts with a spreadsheet's error, such as #DIV/0! or #N/A, is damaged data and not a comment.
bool is_comment(const Line& line) {
  const std::string_view text = trimmed(line.text);
  const auto starts_so = [&](std::string_view error) { return text.starts_with(error); };
  return text.starts_with('#') &&
         std::ranges::none_of(std::array{"#DIV/", "#N/A", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!"}, starts_so);
}

bool is_printed_array(const std::vector<Line>& lines) {
  return std::ranges::any_of(lines, [](const Line& line) {
    return trimmed(line.text).starts_with('[') || line.text.find("tensor(") != line.text.npos ||
           line.text.find("array(") != line.text.npos;
  });
}

// Reads an array as Python prints it. A row is an innermost pair of brackets, and may span lines. Words outside all
// brackets are skipped.
class ArrayReader {
 public:
  explicit ArrayReader(const fs::path& path) : path_(path) {}

  std::vector<Row> read(const std::vector<Line>& lines) {
    for (const Line& line : lines) {
      line_ = line.number;
      if (line.text.find("...") != line.text.npos)
        fail("the print is shortened with '...'. Use torch.set_printoptions(profile='full'), or save it as .npy");
      for (const char c : line.text) take(c);
      end_cell();
      check_outside(std::exchange(outside_, ""));
    }
    if (depth_ > 0) fail("a '[' is never closed. Paste the whole array");
    return rows_;
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const { fail_input("{}:{}: {}", path_.string(), line_, problem); }

  void check_outside(const std::string& text) const {
    const std::string before_size = text.substr(0, std::min(text.find("size=("), text.find("shape=(")));
    for (const std::string& word : split(before_size, " \t,;()")) {
      if (number_in(word))
        fail(word + " stands outside the brackets. Put all of a box's numbers into one row of one array");
    }
  }

  void end_cell() {
    if (cell_.empty()) return;
    if (!row_) fail("a value stands between the rows of the array");
    row_->cells.push_back(std::exchange(cell_, ""));
  }

  void take(char c) {
    if (depth_ == 0) outside_ += c == '[' ? ' ' : c;
    if (c == '[') {
      end_cell();
      if (depth_ == 0 && has_matrix_) fail("a second array begins. Keep one for each file, with a row for each box");
      if (row_ && !row_->cells.empty()) fail("a row holds a list; one number for each column was expected");
      has_matrix_ = ++depth_ > 1;
      row_ = Row{line_};
    } else if (c == ']') {
      end_cell();
      if (depth_-- == 0) fail("a ']' closes nothing. Paste the whole array");
      if (row_ && !row_->cells.empty()) rows_.push_back(*row_);
      row_.reset();
    } else if (c == ',' || c == ' ' || c == '\t') {
      end_cell();
    } else if (depth_ > 0 && c != '\'' && c != '"') {
      cell_ += c;
    }
  }

  const fs::path& path_;
  size_t line_ = 0;
  size_t depth_ = 0;
  bool has_matrix_ = false;
  std::string outside_;
  std::string cell_;
  std::optional<Row> row_;
  std::vector<Row> rows_;
};

}  // namespace

std::string plain_value(std::string cell) {
  if (cell.size() > 1 && cell.front() == '\'' && cell.back() == '\'') cell = cell.substr(1, cell.size() - 2);
  std::string pointed = cell;
  std::ranges::replace(pointed, ',', '.');
  return std::ranges::count(cell, ',') == 1 && number_in(pointed) ? pointed : cell;
}

std::optional<char> take_declared_separator(std::vector<Line>& lines) {
  const std::string_view prefix = "sep=";
  if (lines.empty() || !lines.front().text.starts_with(prefix) || lines.front().text.size() > prefix.size() + 1)
    return std::nullopt;
  // A tab was trimmed away with the line's end.
  const char separator = lines.front().text == prefix ? '\t' : lines.front().text.back();
  lines.erase(lines.begin());
  return separator;
}

std::optional<double> number_in(std::string_view cell) {
  constexpr std::string_view minus = "\xe2\x88\x92";
  if (cell.starts_with(minus)) return parse_double("-" + std::string(cell.substr(minus.size())));
  return parse_double(cell.substr(cell.starts_with('+') ? 1 : 0));
}

std::vector<Row> read_table(const fs::path& path) {
  std::vector<Line> lines = read_lines(path);
  std::erase_if(lines, is_comment);
  if (is_printed_array(lines)) return ArrayReader(path).read(lines);
  const auto declared = take_declared_separator(lines);
  const char separator = declared ? *declared : separator_of(lines);
  std::vector<Row> rows;
  for (const Line& line : lines) {
    Row row{line.number, cells_of(line.text, separator)};
    // A header may have been typed above the rows, and rows appended by another program.
    if (row.cells.size() == 1 && !number_in(row.cells[0])) row.cells = cells_of(line.text, separator_of(line.text));
    if (!row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace twinrun
