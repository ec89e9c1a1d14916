// Reads results that --json saved.
#pragma once

#include "core/file.h"
#include "core/json.h"
#include "twinrun/document.h"

namespace twinrun {

// Throws unless the file is a twinrun result whose schema version this twinrun knows.
Json read_saved(const fs::path& path);

// A result without the `report` field is shown field by field. Throws the JSON library's exceptions on a bad field.
Document document_from_json(const Json& json);

}  // namespace twinrun
