// Decides whether models are compared in one pass, over tokens, or over a stream, and compares them so.
#pragma once

#include "comparison/comparison_run.h"
#include "runtime/remote.h"

namespace twinrun {

ComparisonSet compare_sides(const CompareOptions& options);

// check_disk_held(), and check_host_held() for both sides of each comparison that has an answer.
void check_machines_held(const ComparisonSet& set, Deadline start);

}  // namespace twinrun
