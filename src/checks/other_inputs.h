// Seeded inputs leave parts of a model unused: their masks are all ones, their flags all true, and their values small.
// The check `other_inputs` tries what real inputs would bring.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Runs variants of the first sample on the most precise run's sides. The inputs in `fills` are the user's, and stay as
// they are. `watch` sees the inputs that ran.
CheckOutcome check_other_inputs(ComparisonRun& run, const Sample& first, const std::map<std::string, double>& fills,
                                const std::function<void(const Tensors&)>& watch);

// The reference's outputs. Nothing if it refuses the inputs, which shows that the model is not meant for them. If its
// worker dies or hangs, that shows nothing, and is thrown.
std::optional<Tensors> run_unless_refused(Runner& reference, const Tensors& inputs, std::string* refusal = nullptr);

}  // namespace twinrun
