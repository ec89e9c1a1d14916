// One pass of several models over texts or recordings.
#pragma once

#include "evaluation/input_dump.h"
#include "text/text_model.h"

namespace twinrun {

struct PassedModel {
  TextModel* model = nullptr;
  BackendReport report;
};

struct TextPassOptions {
  std::vector<size_t> samples;
  bool is_paired = false;  // Gives the metrics that compare with the first model, even if that is alone.
  double max_drop = 0;
  InputDump* dump = nullptr;
  Progress progress;
};

struct TextScores {
  std::vector<ScoredSet> sets;  // Of the models that did not fail.
  std::vector<size_t> samples;  // Those that count, in the order of the scorers' weights.
};

// Fills in all of the result but the scores and the gates. A later model's failure goes there, and the others go on.
TextScores run_text_pass(const TextTask& task, const std::vector<PassedModel>& models, const TextPassOptions& options,
                         EvalResult& result);

}  // namespace twinrun
