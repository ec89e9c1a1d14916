// Escapes text from users and runtimes, so that no name or log can move a terminal's cursor or close an XML tag.
#pragma once

#include <string>

namespace twinrun {

// Control characters, characters that reorder text, and bytes that are not UTF-8 become escapes such as \x1b.
std::string printable(std::string_view text, bool keep_newlines = false);
std::string xml_escaped(std::string_view text);
// The columns that printable text takes in a terminal.
size_t display_width(std::string_view text);

}  // namespace twinrun
