#pragma once

#include "comparison/check_run.h"
#include "diagnosis/locate/replay.h"

namespace twinrun {

// The nodes of the test model that have no counterpart in the reference model. The trial has evidence.
Findings locate_in_export(const CheckRun& check_run, const Settings& settings);

}  // namespace twinrun
