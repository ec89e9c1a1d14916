// Compares models that generate tokens. Every side reads the reference's tokens, and keeps its own state.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

ComparisonSet compare_tokens(Sides sides, const CompareOptions& options);

}  // namespace twinrun
