// A table with a header, as spreadsheets and pandas save it: the one reader of tables of prompts, texts and labels.
#pragma once

#include <functional>
#include <map>

#include "formats/table.h"

namespace twinrun {

struct HeadedTable {
  std::vector<std::string> header;
  std::vector<Row> rows;  // A cell is as it was written, and a row may be shorter or longer than the header.
  // For each column in which JSON has a list or an object, the first line that does. The cell holds its source.
  std::map<size_t, size_t> nested;

  // Empty beyond the end of the row.
  static std::string cell(const Row& row, size_t column) { return column < row.cells.size() ? row.cells[column] : ""; }
  // The first column with that heading, in any case, and with spaces or dashes for its underscores.
  std::optional<size_t> column(const std::string& heading) const;
  // The column of the first of these headings that the table has.
  std::optional<size_t> column_among(const std::vector<std::string>& headings) const;
  // Whether the column only numbers the rows, as the index that pandas writes does.
  bool is_index(size_t column) const;
};

// What tells the header from the titles above it and from the rows below.
struct HeaderSigns {
  std::vector<std::string> headings;  // If there are any, the header has one of these, and shows the separator.
  std::function<bool(const std::string&)> is_data = [](const std::string&) { return false; };
};

// Whether the extension is that of CSV, TSV, JSON or JSON Lines.
bool is_table_file(const fs::path& path);

// Reads JSON by its extension, and any other file as cells between commas, semicolons, tabs or bars. Titles and
// comments above the header are left out. Gives nothing if there is no header: if the first row has none of the
// headings, has a cell that is data, or looks like the others.
std::optional<HeadedTable> read_headed_table(const fs::path& path, const HeaderSigns& signs);

}  // namespace twinrun
