// eval, for texts and recordings.
#pragma once

#include "text/text_task.h"

namespace twinrun {

// Loads the sides, scores them, and fills in the result. `options` must come from with_gates_of().
void evaluate_text(const TextTask& task, const std::vector<ModelOnBackend>& sides, const EvalOptions& options,
                   EvalResult& result);

}  // namespace twinrun
