// Undoes a proved mistake at the inputs or the outputs of the test model.
#pragma once

#include "repair/fault.h"
#include "verdict/port_correction.h"

namespace twinrun::repair {

// The corrections are those of one cause, and `comparison` says how its outputs were paired.
Candidates port_repairs(const std::vector<PortCorrection>& corrections, const Comparison& comparison, bool at_inputs);

}  // namespace twinrun::repair
