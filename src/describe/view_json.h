// Converts what a Document shows to JSON and back. This is a result's `report` field, and the HTML report's data.
#pragma once

#include "core/json.h"
#include "twinrun/document.h"

namespace twinrun {

// Holds the summary, the sections and the cases. Numbers in figures keep five digits, and infinity becomes 1e30.
Json view_of(const Document& document);
// The inverse of view_of. Throws the JSON library's exceptions on a bad field.
void read_view(const Json& view, Document& document);

// The document's summary, or the title of its worst section if it has none.
std::string summary_of(const Document& document);
// The command that repeats the run, quoted for a shell, with any secrets removed from its URLs.
std::string repeating_command(const Provenance& provenance);

}  // namespace twinrun
