#pragma once

#include "jobs/engine/trial.h"
#include "jobs/locate/replay.h"

namespace twinrun {

// The nodes of the test model that have no counterpart in the reference model. The trial has evidence.
Findings locate_in_export(const Trial& trial, const Settings& settings);

}  // namespace twinrun
