#include "formats/csv.h"

#include <algorithm>

#include "core/text_file.h"

namespace twinrun {

Row CsvRows::next() {
  Row row{line_};
  had_stray_quote_ = false;
  do {
    at_ = after_spaces(at_);
    const auto quoted = quoted_cell();
    had_stray_quote_ = had_stray_quote_ || (!quoted && text_.substr(at_).starts_with('"'));
    row.cells.emplace_back(trimmed(quoted ? *quoted : plain_cell()));
  } while (!is_done() && text_[at_++] != '\n');
  ++line_;
  return row;
}

size_t CsvRows::after_spaces(size_t at) const {
  return std::min(text_.find_first_not_of(separator_ == ' ' ? " \t" : " ", at), text_.size());
}

std::string CsvRows::plain_cell() {
  const size_t start = at_;
  while (!ends_cell(at_)) ++at_;
  return std::string(text_.substr(start, at_ - start));
}

std::optional<std::string> CsvRows::quoted_cell() {
  if (!text_.substr(at_).starts_with('"')) return std::nullopt;
  // Files with tabs or bars often quote nothing, and two stray quotes in them must not join the rows between.
  const bool may_be_stray = separator_ == '\t' || separator_ == '|';
  std::string cell;
  size_t lines = 0;
  bool has_separator = false;
  for (size_t at = at_ + 1; at < text_.size(); ++at) {
    const bool is_quote = text_[at] == '"';
    if (is_quote) ++at;
    if (is_quote && !text_.substr(at).starts_with('"')) {
      const size_t end = separator_ == ' ' ? at : after_spaces(at);
      if (!ends_cell(end)) return std::nullopt;
      at_ = end;
      line_ += lines;
      return cell;
    }
    cell += text_[at];
    lines += text_[at] == '\n' ? 1 : 0;
    has_separator = has_separator || text_[at] == separator_;
    if (may_be_stray && lines > 0 && has_separator) break;
  }
  return std::nullopt;
}

Row without_empty_end(Row row) {
  while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
  return row;
}

}  // namespace twinrun
