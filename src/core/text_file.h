// Reads text files in the encodings and line endings that editors save.
#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace twinrun {

// Returns the text as UTF-8 without a byte-order mark. UTF-16 is converted if it has a mark. The string has capacity
// for `spare` more bytes.
std::string read_text(const fs::path& path, size_t spare = 0);

struct Line {
  size_t number = 0;  // From 1.
  std::string text;
};

// The lines that are not blank. LF, CRLF and CR all end a line. Each line is trimmed, and its no-break spaces become
// plain ones.
std::vector<Line> read_lines(const fs::path& path);

std::string_view trimmed(std::string_view text);
// No-break spaces become plain ones.
std::string with_plain_spaces(std::string text);

// The visible files in a folder that have one of the extensions, in natural order.
std::vector<fs::path> files_in(const fs::path& folder, const std::vector<std::string>& extensions);

}  // namespace twinrun
