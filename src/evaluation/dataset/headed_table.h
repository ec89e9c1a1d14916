// A table with a header, as spreadsheets and pandas save it.
#pragma once

#include <functional>

#include "formats/table.h"

namespace twinrun {

struct HeadedTable {
  std::vector<std::string> header;
  std::vector<Row> rows;

  // Empty beyond the end of the row.
  static std::string cell(const Row& row, size_t column) { return column < row.cells.size() ? row.cells[column] : ""; }
  // The first column with that heading, in any case.
  std::optional<size_t> column(const std::string& heading) const;
  // Whether the column only numbers the rows, as the index that pandas writes does.
  bool is_index(size_t column) const;
};

// Titles and comments above the header are left out. Gives nothing if the cells are not separated by commas,
// semicolons, tabs or bars, or if the first row is data, as one is that has a cell for which `is_data` holds.
std::optional<HeadedTable> read_headed_table(const fs::path& path,
                                             const std::function<bool(const std::string&)>& is_data);

}  // namespace twinrun
