// What the tensors of two converted classifiers cannot show.
#pragma once

#include "comparison/check_run.h"

namespace twinrun {

// The check `classical`, if it does not hold. It is a mismatch if two maps of probabilities have other keys, and
// inconclusive if trees that are not the same were only given seeded inputs, which reach few of their leaves.
std::optional<Check> check_classical(const CheckRun& check_run, bool is_seeded);

}  // namespace twinrun
