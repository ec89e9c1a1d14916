// Renders a Document in each output format. Names and logs are escaped, whatever bytes they hold.
#pragma once

#include <string>

#include "twinrun/document.h"

namespace twinrun {

std::string to_text(const Document& document, bool color = false);
// The same for a screen: long tables and lists are folded.
std::string to_short_text(const Document& document, bool color = false);
std::string to_json(const Document& document);
std::string to_junit(const Document& document);
// A self-contained page that needs no other file.
std::string to_html(const Document& document);
// A summary that is short enough for a comment on a pull request.
std::string to_markdown(const Document& document);

}  // namespace twinrun
