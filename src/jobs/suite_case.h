// Runs one case of a suite, by calling compare, locate, eval or bench.
#pragma once

#include "suite/case_setup.h"

namespace twinrun {

// Sets the case's ending, message, log, version and culprits. It never throws: a failure becomes the case's ending.
void run_case(const CaseSetup& setup, SuiteCase& tested);

}  // namespace twinrun
