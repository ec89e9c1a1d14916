// The forms of one model that lie in a folder, such as model.onnx and model_q4.onnx, and what each costs.
#pragma once

#include "evaluation/prediction_source.h"
#include "evaluation/scoring/contrast.h"
#include "twinrun/eval.h"

namespace twinrun {

// The side and its variants, each named by its file. Only the side if it has none.
std::vector<ModelOnBackend> with_variants(const ModelOnBackend& side);

// Gives each run its `variant`, if the sides came from with_variants. Each is timed alone, on the first samples.
void measure_variants(PredictionSource& source, const std::vector<size_t>& samples, const std::vector<ScoredSet>& sets,
                      const EvalOptions& options, EvalResult& result);

}  // namespace twinrun
