// One pass of a dataset through several back ends.
#pragma once

#include "evaluation/input_dump.h"
#include "evaluation/prediction_store.h"
#include "evaluation/scoring/accumulators.h"

namespace twinrun {

// Loads them all at once. A later back end that fails is put into `failures`; the first one's failure is thrown.
std::vector<Predictor> load_predictors(const Plan& plan, const std::vector<ModelOnBackend>& sides,
                                       const Settings& settings, std::vector<Failure>& failures);

struct PassOptions {
  std::vector<size_t> samples;
  PredictionStore* store = nullptr;
  InputDump* dump = nullptr;
  Progress progress;
};

// Fills in all of the result that the pass itself decides, and returns the scores of the back ends that answered.
std::vector<ScoredSet> run_pass(const Plan& plan, const Preparer& preparer, std::vector<Predictor>& predictors,
                                const PassOptions& options, EvalResult& result);

// The same pass, over the part of the samples that is dealt to the shard of `job`. It throws if any back end fails.
void run_shard(const Plan& plan, const Preparer& preparer, std::vector<Predictor>& predictors, PassOptions options,
               const EvalOptions& job, EvalResult& result);

}  // namespace twinrun
