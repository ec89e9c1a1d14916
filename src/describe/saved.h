// Results that were saved as JSON.
#pragma once

#include "core/file.h"
#include "core/json.h"
#include "twinrun/document.h"

namespace twinrun {

// Throws unless it is a result, of a version that this twinrun knows.
Json read_saved(const fs::path& path);

// Throws the JSON library's exceptions. A result without `report` is shown field by field.
Document document_from_json(const Json& json);

}  // namespace twinrun
