// A manifest may come from anyone, so whatever could run its author's code needs --allow-code. These functions throw
// unless the spec, or the model with its configuration, is known to be safe.
#pragma once

#include "suite/manifest.h"

namespace twinrun {

void refuse_code_in_spec(const std::string& spec);
void refuse_code_in_model(const SuiteModel& model);

}  // namespace twinrun
