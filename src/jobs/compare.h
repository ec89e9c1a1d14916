// What compare, locate, fix and bench share.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

CompareResult summarize(const std::string& job, const ComparisonSet& set, const CompareOptions& options);

// `are_seeded` says that the options' samples were drawn at random, and so may leave a calibrated range.
CompareResult compare(const CompareOptions& options, bool are_seeded);

}  // namespace twinrun
