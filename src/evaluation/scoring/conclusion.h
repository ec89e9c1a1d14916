// Turns the back ends' scores into differences, gates and the verdict.
#pragma once

#include "evaluation/dataset/plan.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// Returns the options, with any metric, allowed drop or reference value that they lack taken from the configuration.
EvalOptions with_gates_of(const Recipe& recipe, EvalOptions options);

// Fills in the result's scores, gates and verdict. `options` must come from with_gates_of().
void conclude(EvalResult& result, std::vector<ScoredSet> sets, const Plan& plan, const EvalOptions& options);

}  // namespace twinrun
