// One pass of a dataset through several back ends.
#pragma once

#include "evaluation/prediction_source.h"
#include "evaluation/prediction_store.h"
#include "evaluation/scoring/accumulators.h"

namespace twinrun {

struct PassOptions {
  std::vector<size_t> samples;
  PredictionStore* store = nullptr;
  InputDump* dump = nullptr;
  Progress progress;
  double max_drop = 0;
  bool is_paired = false;  // Gives the metrics that compare with the first back end, even if that is alone.
};

struct PassScores {
  std::vector<ScoredSet> sets;  // Of the back ends that did not fail.
  std::vector<size_t> samples;  // Those that count, in the order of the scorers' weights.
};

// Fills in the result's counts, runs and notes.
PassScores run_pass(const Plan& plan, PredictionSource& source, const PassOptions& options, EvalResult& result);

// Runs the pass over the samples that belong to the shard of `eval_options`, and saves the predictions in the result
// instead of scoring them. Throws if any back end fails.
void run_shard(const Plan& plan, PredictionSource& source, PassOptions options, const EvalOptions& eval_options,
               EvalResult& result);

}  // namespace twinrun
