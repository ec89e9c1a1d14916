#include "formats/json_table.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"

namespace twinrun {
namespace {

// Fills a table cell by cell. Where a file has no line for each row, a row's place stands for its line.
class JsonTable {
 public:
  explicit JsonTable(const fs::path& path) : path_(path) {}

  void add_record(const Json& record, size_t line) {
    if (!record.is_object() && !record.is_string())
      fail_input("{}:{} is {}; an object such as {{\"text\": \"...\"}} was expected", path_.string(), line,
                 shortened(dump_json(record), 40));
    Row& row = table_.rows.emplace_back(line);
    if (record.is_string()) return set(row, "text", record);
    for (const auto& [key, value] : record.items()) set(row, key, value);
  }

  void add_records(const Json& records) {
    for (const Json& record : records) add_record(record, table_.rows.size() + 1);
  }

  // Each column is a list, or an object with the rows' names as its keys.
  void add_columns(const Json& columns) {
    std::map<std::string, size_t> places;
    for (const auto& [heading, cells] : columns.items()) {
      if (cells.size() != columns.front().size())
        fail_input("the columns of {} have {} and {} rows. Give each as many", path_.string(), columns.front().size(),
                   cells.size());
      for (const auto& [name, value] : cells.items()) {
        const size_t place = places.try_emplace(name, places.size()).first->second;
        if (place == table_.rows.size()) table_.rows.emplace_back(place + 1);
        set(table_.rows[place], heading, value);
      }
    }
  }

  void add_lists(const Json& headings, const Json& rows) {
    for (const Json& cells : rows) {
      Row& row = table_.rows.emplace_back(table_.rows.size() + 1);
      if (!cells.is_array() || cells.size() != headings.size())
        fail_input("row {} of {} is no list of {}", row.line, path_.string(), counted(headings.size(), "cell"));
      for (size_t i = 0; i < cells.size(); ++i) set(row, cell_text(headings[i]), cells[i]);
    }
  }

  HeadedTable take() { return std::move(table_); }

 private:
  static std::string cell_text(const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : dump_json(value);
  }

  void set(Row& row, const std::string& heading, const Json& value) {
    const auto [place, is_new] = columns_.try_emplace(heading, columns_.size());
    if (is_new) table_.header.push_back(heading);
    // The datasets library writes a recording as an object.
    const Json& own = value.is_object() && value.contains("path") ? value.at("path") : value;
    if (own.is_structured()) table_.nested.try_emplace(place->second, row.line);
    row.cells.resize(std::max(row.cells.size(), place->second + 1));
    row.cells[place->second] = cell_text(own);
  }

  const fs::path& path_;
  HeadedTable table_;
  std::map<std::string, size_t> columns_;
};

void add_document(JsonTable& table, const Json& document, const std::vector<std::string>& headings) {
  const auto is_list = [&](const char* key) { return document.contains(key) && document.at(key).is_array(); };
  const auto has_heading = [&](const Json& object) {
    HeadedTable keys;
    for (const auto& item : object.items()) keys.header.push_back(item.key());
    return object.is_object() && keys.column_among(headings);
  };
  if (document.is_array()) return table.add_records(document);
  if (is_list("columns") && is_list("data")) return table.add_lists(document.at("columns"), document.at("data"));
  if (is_list("data") && !has_heading(document)) return table.add_records(document.at("data"));
  const auto is_part = [](const Json& value) {
    return value.is_array() || (value.is_object() && !value.contains("path"));
  };
  if (!document.is_object() || document.empty() || !std::ranges::all_of(document, is_part))
    return table.add_record(document, 1);
  has_heading(document.front()) && !has_heading(document) ? table.add_records(document) : table.add_columns(document);
}

}  // namespace

HeadedTable read_json_table(const std::string& text, const fs::path& path, const std::vector<std::string>& headings) {
  JsonTable table(path);
  std::vector<Line> lines;
  for (size_t number = 0; std::string& each : split(text, "\n")) {
    if (++number; !trimmed(each).empty()) lines.push_back({number, std::move(each)});
  }
  // Either kind is often saved under the other's extension. The first line of JSON Lines is JSON by itself.
  const bool is_by_lines = lines.size() == 1 ? extension_of(path) != ".json" && !trimmed(text).starts_with('[')
                                             : lines.empty() || Json::accept(lines.front().text) ||
                                                   (extension_of(path) != ".json" && !Json::accept(text));
  if (!is_by_lines) add_document(table, parse_json(text, path.string()), headings);
  for (const Line& line : is_by_lines ? std::move(lines) : std::vector<Line>())
    table.add_record(parse_json(line.text, fmt::format("{}:{}", path.string(), line.number)), line.number);
  return table.take();
}

}  // namespace twinrun
