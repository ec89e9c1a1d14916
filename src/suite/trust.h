// A manifest may come from anyone, so whatever could run its author's code needs --allow-code. These functions throw
// unless the spec, or the model with its configuration, is known to be safe.
#pragma once

#include "suite/manifest.h"

namespace twinrun {

void refuse_code_in_spec(const std::string& spec);
// By its content. A model that must be fetched first is checked with this once it has come.
void refuse_code_in_file(const fs::path& file);
void refuse_code_in_model(const SuiteModel& model);

}  // namespace twinrun
