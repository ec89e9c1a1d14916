// From the outcomes of a comparison's checks to its verdict. No other code writes one.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Sets the verdict, the checks, those that were not run, the scope, the headline and the resolution.
void conclude(ComparisonRun& run, const Criteria& criteria, size_t samples);

// `test` are the capabilities of the test side's back end.
Scope scope_of(const Comparison& comparison, bool same_model, const Capabilities& test);
// The result of a check. Null if it is not listed.
const Check* result_of(const Comparison& comparison, CheckKind kind);
// What was not run, the notes, and what stayed unreached, for a job that reports the verdict without the comparison.
std::vector<std::string> caveats_of(const Comparison& comparison);
Verdict overall_verdict(const std::vector<Comparison>& comparisons);

}  // namespace twinrun
