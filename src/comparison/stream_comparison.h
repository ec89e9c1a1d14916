// Compares models that read a stream. Every side gets the same chunks, and keeps its own state.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

ComparisonSet compare_streams(Sides sides, const CompareOptions& options);

}  // namespace twinrun
