// The back end exec:COMMAND. It runs the user's program once for each sample, and passes tensors in .npz files.
#pragma once

#include "runtime/process.h"
#include "twinrun/backend.h"

namespace twinrun {

std::shared_ptr<Backend> make_exec_backend(const BackendSpec& spec, const WorkerLimits& limits);

}  // namespace twinrun
