// Reads rows of cells from text. They may be separated by spaces, tabs, commas or semicolons, or be an array as Python
// prints it.
#pragma once

#include <optional>

#include "core/text_file.h"
#include "formats/csv.h"

namespace twinrun {

// The separator is the one that most lines have, but for a line that lacks it altogether. Blank lines, lines that start
// with # and empty cells at the end of a line are left out. A decimal comma, where it cannot be a separator, becomes a
// point.
std::vector<Row> read_table(const fs::path& path);

// Takes away a first line such as "sep=;", which spreadsheets read, and returns its separator.
std::optional<char> take_declared_separator(std::vector<Line>& lines);

// For a cell that is no prose: without Python's single quotes around it, and with a point for a decimal comma.
std::string plain_value(std::string cell);

// Like parse_double, but also accepts a leading plus sign or a typographic minus (U+2212).
std::optional<double> number_in(std::string_view cell);

}  // namespace twinrun
