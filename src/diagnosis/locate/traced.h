// locate and --layers for a test side that shows its layers, and cannot run a cut.
#pragma once

#include "comparison/comparison_run.h"
#include "diagnosis/locate/finding.h"

namespace twinrun {

// Both reuse what the check `nodes`, or the other of the two, has found.
Findings locate_by_traces(ComparisonRun& run, const CheckRun& check_run, const Settings& settings);
void add_traced_layers(ComparisonRun& run, const CheckRun& check_run, const Sample& sample, const Settings& settings);

// The culprits of a report, as results have them.
Findings findings_of(const TraceReport& report);

}  // namespace twinrun
