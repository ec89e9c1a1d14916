// Runs the cases of a plan on several threads, each of which reuses its workers from one case to the next.
#pragma once

#include "suite/case_setup.h"
#include "suite/journal.h"
#include "suite/plan.h"

namespace twinrun {

// Fills in `result.cases`, which has an entry for each of the plan's cases, and `result.resumed`.
void run_cases(const SuitePlan& plan, const SuiteOptions& options, RunCase run_case, Journal& journal,
               SuiteResult& result);

}  // namespace twinrun
