// Reads rows of cells from text. They may be separated by spaces, tabs, commas or semicolons, or be an array as Python
// prints it.
#pragma once

#include <optional>

#include "core/text_file.h"

namespace twinrun {

struct Row {
  size_t line = 0;
  std::vector<std::string> cells;
};

// The separator is the one that most lines have, but for a line that lacks it altogether. Blank lines, lines that start
// with # and empty cells at the end of a line are left out. A decimal comma, where it cannot be a separator, becomes a
// point.
std::vector<Row> read_table(const fs::path& path);

// Takes away a first line such as "sep=;", which spreadsheets read, and returns its separator.
std::optional<char> take_declared_separator(std::vector<Line>& lines);

// The cells of one line, where the separator is known. A space stands for any run of spaces and tabs.
std::vector<std::string> cells_of(const std::string& line, char separator);

// Like parse_double, but also accepts a leading plus sign or a typographic minus (U+2212).
std::optional<double> number_in(std::string_view cell);

}  // namespace twinrun
