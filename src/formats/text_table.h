// Reads tables whose cells are prose: CSV and JSON Lines. Unlike those of table.h, a cell may span lines and hold
// quotes, and it is never rewritten.
#pragma once

#include "formats/table.h"

namespace twinrun {

struct TextTable {
  std::vector<std::string> header;
  std::vector<Row> rows;  // Each has as many cells as the header.

  // The column of the first of these headings that the table has, in any case.
  std::optional<size_t> column(const std::vector<std::string>& headings) const;
};

// Whether the extension is that of CSV, TSV, JSON or JSON Lines.
bool is_text_table(const fs::path& path);

// In CSV, the header is the first row that has one of `headings`, and it shows the separator. Throws if the table has
// none of them; `advice` then ends the message.
TextTable read_text_table(const fs::path& path, const std::vector<std::string>& headings, std::string_view advice);

// Throws unless the text, which starts on that line of the file, is UTF-8.
void require_utf8(const std::string& text, const fs::path& path, size_t line);

}  // namespace twinrun
