// Decides whether models are compared in one pass, over tokens, or over a stream, and compares them so.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

ComparisonSet compare_sides(const CompareOptions& options);

}  // namespace twinrun
