// Evaluates a dataset on several back ends, from the models' specs to the verdict.
#pragma once

#include <vector>

#include "evaluation/prediction_source.h"
#include "twinrun/eval.h"

namespace twinrun {

// Opens the model on each back end that the options name, or else on those of the configuration. With none, a
// folder gives all its variants.
std::vector<ModelOnBackend> open_evaluated_models(const Recipe& recipe, const EvalOptions& options);

// Runs the samples through the back ends and scores them, or saves them for merging if this is a shard. It also writes
// the folders of --out and --dump-inputs. `options` must come from with_gates_of(), and the result's provenance must
// already hold the hashes of the files, because they decide whether saved predictions can be reused.
void evaluate(const Plan& plan, PredictionSource& source, const EvalOptions& options, EvalResult& result);

}  // namespace twinrun
