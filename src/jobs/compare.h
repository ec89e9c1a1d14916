// What compare, locate and fix share.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

CompareResult summarize(const std::string& job, const ComparisonSet& set, const CompareOptions& options);

}  // namespace twinrun
