// Runs one case of a suite, by calling compare, locate, eval or bench.
#pragma once

#include "suite/attempt.h"

namespace twinrun {

// Sets the case's ending, message, log, version and culprits. It never throws: a failure becomes the case's ending.
void run_case(const Attempt& attempt, SuiteCase& tested);

}  // namespace twinrun
