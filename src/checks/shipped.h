// People ship a folder. Both networks get the reference's tokens, so what lies beside their weights is compared here.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// The checks for which both models bring files, and not the same ones.
std::vector<CheckKind> shipped_checks(const ModelOnBackend& reference, const ModelOnBackend& test);
// Settles those that are planned, and says which files the test side does not bring.
void settle_shipped_checks(ComparisonRun& run, Pass& pass, const CompareOptions& options);

}  // namespace twinrun
