// Turns the typed causes, findings and node faults of a comparison into faults with their candidates.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/locate/finding.h"
#include "repair/fault.h"

namespace twinrun::repair {

// In the order in which they should be repaired. The candidates refer to `run` and `samples`, which must outlive them.
std::vector<Fault> faults_of(const ComparisonRun& run, const std::vector<Finding>& findings, const Samples& samples);

}  // namespace twinrun::repair
