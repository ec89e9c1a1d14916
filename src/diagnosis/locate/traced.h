// Turns the faults of layers into culprits. They need no search: each layer was run alone already.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/locate/finding.h"

namespace twinrun {

// In the report's order, which puts the faults that cost the outputs most first. The findings refer to the report.
Findings findings_of(const ComparisonRun& run, const Settings& settings);

// locate and --layers for a test side that shows its layers, and cannot run a cut. Both reuse what the check `nodes`,
// or the other of the two, has found.
Findings locate_by_traces(ComparisonRun& run, const CheckRun& check_run, const Settings& settings);
void add_traced_layers(ComparisonRun& run, const CheckRun& check_run, const Sample& sample, const Settings& settings);

}  // namespace twinrun
