// Reads the lines and cells that hold users' texts, and refuses what only looks like one.
#pragma once

#include "formats/headed_table.h"

namespace twinrun {

// Throws unless each is UTF-8.
std::vector<Line> read_prose_lines(const fs::path& path);

// One cell for each row. Throws if a row has more cells than the header, or a cell is not UTF-8, or is a list or an
// object, whose source would be taken for the text.
std::vector<std::string> prose_column(const HeadedTable& table, size_t column, const fs::path& path);

// The column that the user chose, which must be there, or else the first of the usual ones.
std::optional<size_t> chosen_column(const HeadedTable& table, const std::string& chosen,
                                    const std::vector<std::string>& usual, const fs::path& path);

}  // namespace twinrun
