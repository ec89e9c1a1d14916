#include "formats/text_table.h"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <simdjson.h>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"

namespace twinrun {
namespace {

// Titles and comments may stand above the header, on this many lines.
constexpr size_t most_title_lines = 20;

// Reads rows as RFC 4180 has them. Many TSV files quote nothing, so there a stray quote is part of the text.
class QuotedRows {
 public:
  QuotedRows(std::string_view text, char separator, size_t line) : text_(text), separator_(separator), line_(line) {}

  bool is_done() const { return at_ >= text_.size(); }
  // Nothing if a quoted cell does not end where a cell may.
  std::optional<Row> next() {
    Row row{line_};
    while (true) {
      auto cell = quoted_cell();
      if (!cell && separator_ != '\t' && text_.substr(at_).starts_with('"')) return std::nullopt;
      row.cells.emplace_back(trimmed(cell ? *cell : plain_cell()));
      if (is_done() || text_[at_++] != separator_) break;
    }
    ++line_;
    return row;
  }
  size_t line() const { return line_; }

 private:
  bool ends_cell(size_t at) const { return at >= text_.size() || text_[at] == separator_ || text_[at] == '\n'; }
  size_t after_spaces(size_t at) const { return std::min(text_.find_first_not_of(' ', at), text_.size()); }

  std::string plain_cell() {
    const size_t start = at_;
    while (!ends_cell(at_)) ++at_;
    return std::string(text_.substr(start, at_ - start));
  }

  std::optional<std::string> quoted_cell() {
    size_t at = after_spaces(at_);
    if (!text_.substr(at).starts_with('"')) return std::nullopt;
    std::string cell;
    for (++at; at < text_.size(); ++at) {
      const bool is_quote = text_[at] == '"';
      if (is_quote) ++at;
      if (is_quote && !text_.substr(at).starts_with('"')) {
        const auto lines = static_cast<size_t>(std::ranges::count(cell, '\n'));
        const bool swallows_rows = separator_ == '\t' && lines > 0 && cell.find('\t') != cell.npos;
        if (!ends_cell(after_spaces(at)) || swallows_rows) return std::nullopt;
        at_ = after_spaces(at);
        line_ += lines;
        return cell;
      }
      cell += text_[at];
    }
    return std::nullopt;
  }

  std::string_view text_;
  char separator_;
  size_t line_;
  size_t at_ = 0;
};

std::string with_plain_line_ends(const std::string& text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

void read_quoted_rows(QuotedRows rows, const fs::path& path, TextTable& table) {
  while (!rows.is_done()) {
    const size_t line = rows.line();
    auto row = rows.next();
    if (!row)
      fail_input("{}:{}: a cell opens a quote, and does not end with one. Inside quotes, write a quote as two",
                 path.string(), line);
    while (!row->cells.empty() && row->cells.back().empty()) row->cells.pop_back();
    if (row->cells.size() > table.header.size())
      fail_input("{}:{} has {}, and the header has {}. Put quotes around a text that holds the separator",
                 path.string(), line, counted(row->cells.size(), "cell"), table.header.size());
    // A table that was copied from Markdown ends with a fence.
    if (row->cells.empty() || row->cells == std::vector<std::string>{"```"}) continue;
    row->cells.resize(table.header.size());
    for (const std::string& cell : row->cells) require_utf8(cell, path, line);
    if (row->cells != table.header) table.rows.push_back(std::move(*row));
  }
}

// If no line has one of the headings, the header is the first line, and there are no rows.
TextTable read_separated(const std::string& text, const fs::path& path, const std::vector<std::string>& headings) {
  const std::string_view separators = extension_of(path) == ".tsv" ? "\t,;|" : ",;\t|";
  for (size_t start = 0, line = 1; start < text.size() && line <= most_title_lines; ++line) {
    const size_t end = std::min(text.find('\n', start), text.size() - 1) + 1;
    for (const char separator : separators) {
      const auto first = QuotedRows(std::string_view(text).substr(start, end - start), separator, line).next();
      TextTable table{first ? first->cells : std::vector<std::string>()};
      if (!table.column(headings)) continue;
      read_quoted_rows({std::string_view(text).substr(end), separator, line + 1}, path, table);
      return table;
    }
    start = end;
  }
  return {{first_line(text, 80)}};
}

void add_record(TextTable& table, const Json& record, const fs::path& path, size_t line) {
  if (!record.is_object())
    fail_input("{}:{} is {}; an object such as {{\"text\": \"...\"}} was expected", path.string(), line,
               shortened(dump_json(record), 40));
  Row& row = table.rows.emplace_back(line);
  for (const auto& [key, value] : record.items()) {
    const auto column = static_cast<size_t>(std::ranges::find(table.header, key) - table.header.begin());
    if (column == table.header.size()) table.header.push_back(key);
    row.cells.resize(table.header.size());
    // The datasets library writes a recording as an object.
    const Json& own = value.is_object() && value.contains("path") ? value.at("path") : value;
    row.cells[column] = own.is_string() ? own.get<std::string>() : own.is_null() ? "" : dump_json(own);
  }
}

TextTable read_records(const std::string& text, const fs::path& path) {
  TextTable table;
  if (trimmed(text).starts_with('[')) {
    for (size_t place = 0; const Json& record : parse_json(text, path.string()))
      add_record(table, record, path, ++place);
  } else {
    for (size_t line = 0; const std::string& each : split(text, "\n")) {
      ++line;
      if (!trimmed(each).empty())
        add_record(table, parse_json(each, fmt::format("{}:{}", path.string(), line)), path, line);
    }
  }
  for (Row& row : table.rows) row.cells.resize(table.header.size());
  return table;
}

}  // namespace

std::optional<size_t> TextTable::column(const std::vector<std::string>& headings) const {
  for (const std::string& heading : headings) {
    const auto found = std::ranges::find(header, lowercase(heading), lowercase);
    if (found != header.end()) return static_cast<size_t>(found - header.begin());
  }
  return std::nullopt;
}

bool is_text_table(const fs::path& path) {
  return std::ranges::count(std::array{".csv", ".tsv", ".json", ".jsonl", ".ndjson"}, extension_of(path)) > 0;
}

TextTable read_text_table(const fs::path& path, const std::vector<std::string>& headings, std::string_view advice) {
  const std::string text = with_plain_line_ends(read_text(path));
  if (trimmed(text).empty()) fail_input("{} is empty; a row for each sample was expected", path.string());
  TextTable table =
      extension_of(path).ends_with("sv") ? read_separated(text, path, headings) : read_records(text, path);
  if (!table.column(headings))
    fail_input("{} is headed {}, and one of {} was expected. {}", path.string(), quoted_list(table.header),
               quoted_list(headings), advice);
  return table;
}

void require_utf8(const std::string& text, const fs::path& path, size_t line) {
  if (!simdjson::validate_utf8(text)) fail_input("{}:{} is not UTF-8. Save the file as UTF-8", path.string(), line);
}

}  // namespace twinrun
