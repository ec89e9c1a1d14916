// Lets a side that is loaded for one comparison after another answer from its earlier runs.
#pragma once

#include "twinrun/backend.h"

namespace twinrun {

// The same back end. Its sessions keep their outputs, up to a limit, for later sessions of the same model and options.
std::shared_ptr<Backend> with_remembered_runs(std::shared_ptr<Backend> backend);

}  // namespace twinrun
