// Runs the conformance cases on a back end, and judges what it answers.
#pragma once

#include "execution/model_on_backend.h"
#include "twinrun/selftest.h"

namespace twinrun {

// Whether the back end takes one of the formats that the cases are written in.
bool has_conformance_cases(const Capabilities& capabilities);

// `side` needs no model. If the runtime does not start or its machine is lost, the later cases are left out.
BackendSelftest check_conformance(const ModelOnBackend& side, const Progress& progress);

}  // namespace twinrun
