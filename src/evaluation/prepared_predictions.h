// Predictions for the samples that a Preparer makes ready: pictures, videos, point clouds and arrays.
#pragma once

#include "evaluation/prediction_source.h"

namespace twinrun {

// Loads the sides as load_each() does. The plan must outlive the source.
std::unique_ptr<PredictionSource> prepared_predictions(const Plan& plan, const std::vector<ModelOnBackend>& sides,
                                                       const Settings& settings, std::vector<Failure>& failures);

}  // namespace twinrun
