// What compare, locate, fix and bench share.
#pragma once

#include "checks/engine.h"

namespace twinrun {

CompareResult summarize(const std::string& job, const ComparisonSet& set, const CompareOptions& options);

CompareResult compare(const CompareOptions& options, Purpose purpose);
CompareResult locate(const LocateOptions& options, Purpose purpose);

}  // namespace twinrun
