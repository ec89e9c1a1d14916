// Splits text into rows of cells, as RFC 4180 has them. Every table of separated values goes through this.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace twinrun {

struct Row {
  size_t line = 0;
  std::vector<std::string> cells;
};

// Reads one row after the other. A cell in quotes may span lines, and the spaces around a cell are dropped.
class CsvRows {
 public:
  // Lines end in LF. A space as the separator stands for any run of spaces and tabs. `text` must outlive this.
  CsvRows(std::string_view text, char separator, size_t first_line = 1)
      : text_(text), separator_(separator), line_(first_line) {}

  bool is_done() const { return at_ >= text_.size(); }
  Row next();
  // Whether a cell of the last row opened a quote, and did not end with one. The quote is then part of its text.
  bool had_stray_quote() const { return had_stray_quote_; }

 private:
  bool separates(char c) const { return c == separator_ || (separator_ == ' ' && c == '\t'); }
  bool ends_cell(size_t at) const { return at >= text_.size() || separates(text_[at]) || text_[at] == '\n'; }
  size_t after_spaces(size_t at) const;
  std::string plain_cell();
  std::optional<std::string> quoted_cell();

  std::string_view text_;
  char separator_;
  size_t line_;
  size_t at_ = 0;
  bool had_stray_quote_ = false;
};

// The row without the empty cells at its end.
Row without_empty_end(Row row);

}  // namespace twinrun
