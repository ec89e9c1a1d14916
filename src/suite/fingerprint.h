// Fingerprints that show whether a saved result of a suite came from the same files and options as this run.
#pragma once

#include "suite/case_setup.h"
#include "suite/plan.h"

namespace twinrun {

// A text that changes when the spec changes or its runtime is upgraded.
std::string runtime_stamp(const std::string& spec, double timeout_s);
// The key of a case in the journal: a hash that changes with the case's files, its options and `runtime_stamps`. It is
// empty if the files cannot be read.
std::string case_stamp(const CaseSetup& setup, const std::string& runtime_stamps);
// The hash by which shards are known to belong to one run. It covers whatever decides which cases there are and how
// they are judged. Files count by their content, so that two checkouts of a suite get the same hash.
std::string suite_fingerprint(const SuitePlan& plan, const SuiteOptions& options, const Provenance& provenance);

}  // namespace twinrun
