// The formats that twinrun knows by name, and that none of its back ends runs.
#pragma once

#include "core/file.h"

namespace twinrun {

// Throws if the model is of one, and says how to bring its results in.
void refuse_foreign_format(const fs::path& model);

}  // namespace twinrun
