// From the back ends' scores to differences, gates and the verdict.
#pragma once

#include "evaluation/dataset/plan.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// The options' gates, or else the configuration's.
EvalOptions with_gates_of(const Recipe& recipe, EvalOptions options);

// `options` has been through with_gates_of.
void conclude(EvalResult& result, std::vector<ScoredSet> sets, const Plan& plan, const EvalOptions& options);

}  // namespace twinrun
