// Renderers. Names and logs in a document are treated as text, whatever bytes they hold.
#pragma once

#include <string>

#include "twinrun/document.h"

namespace twinrun {

std::string to_text(const Document& document, bool color = false);
std::string to_json(const Document& document);
std::string to_junit(const Document& document);

}  // namespace twinrun
