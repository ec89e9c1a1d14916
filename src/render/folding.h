// Shortens a Document so that it can be read on a screen.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

// Runs of like rows in a long table become one row each, and long lists of facts are cut.
Document folded(const Document& document);

// Whether the row stands for a run of others. Its first cell then spans the table.
bool is_fold(const std::vector<std::string>& row);

}  // namespace twinrun
