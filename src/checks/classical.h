// What the tensors of two converted classifiers cannot show.
#pragma once

#include "checks/outcome.h"
#include "passes/check_run.h"

namespace twinrun {

// Whether the model has trees, or gives a map of probabilities.
bool is_classical(const ModelOnBackend& side);
// Fails if two maps of probabilities have other keys. Trees that are not the same get no answer from seeded inputs,
// which reach few of their leaves.
CheckOutcome check_classical(const CheckRun& check_run, bool is_seeded);

}  // namespace twinrun
