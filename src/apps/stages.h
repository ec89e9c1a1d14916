// Judges two programs stage by stage. docs/apps.md gives the method.
#pragma once

#include "apps/network.h"

namespace twinrun {

// Both sides have been run or opened. Further runs are made within `scratch`.
Comparison compare_stages(const AppSides& sides, const ProgramInputs& inputs, const AppsOptions& options,
                          const EngineJobs& jobs, const fs::path& scratch);

}  // namespace twinrun
