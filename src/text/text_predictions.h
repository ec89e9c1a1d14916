// Predictions for texts and recordings.
#pragma once

#include "evaluation/prediction_source.h"
#include "text/text_model.h"

namespace twinrun {

struct LoadedTextModel {
  std::shared_ptr<Runner> runner;
  std::shared_ptr<TextModel> model;
};

// The task must outlive the source.
std::unique_ptr<PredictionSource> text_predictions(const TextTask& task, std::vector<LoadedTextModel> models);
// Loads the sides as load_each() does.
std::unique_ptr<PredictionSource> text_predictions(const TextTask& task, std::vector<ModelOnBackend> sides,
                                                   std::vector<Failure>& failures);

}  // namespace twinrun
