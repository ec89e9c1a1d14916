// What a Document shows, as JSON: the `report` field of a result, and the data of the page.
#pragma once

#include "core/json.h"
#include "twinrun/document.h"

namespace twinrun {

// The summary, the sections and the cases. Numbers keep five digits, and infinite ones become 1e30.
Json view_of(const Document& document);
// Throws the JSON library's exceptions.
void read_view(const Json& view, Document& document);

// Its own, or else the title of its worst section.
std::string summary_of(const Document& document);
// As a shell takes it, without the secrets in its addresses.
std::string repeating_command(const Provenance& provenance);

}  // namespace twinrun
