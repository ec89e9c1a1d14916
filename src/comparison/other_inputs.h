// Seeded inputs leave parts of a model unused: their masks are all ones, their flags all true, and their values small.
// The check `other_inputs` tries what real inputs would bring.
#pragma once

#include "comparison/check_run.h"

namespace twinrun {

// Runs variants of the first sample on the sides of `base`. The inputs in `fills` are the user's, and stay as they are.
// Gives nothing if the model has no such input, or the reference refuses every variant. `watch` sees those that ran.
std::optional<CheckRun> check_other_inputs(const CheckRun& base, const Sample& first,
                                           const std::map<std::string, double>& fills,
                                           const std::function<void(const Sample&)>& watch);

}  // namespace twinrun
