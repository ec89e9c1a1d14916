// One pass of a dataset through several back ends.
#pragma once

#include "evaluation/input_dump.h"
#include "evaluation/prediction_store.h"
#include "evaluation/scoring/accumulators.h"

namespace twinrun {

// Loads the models in parallel. A failure of the first back end is thrown, and that of a later one is added to
// `failures`.
std::vector<Predictor> load_predictors(const Plan& plan, const std::vector<ModelOnBackend>& sides,
                                       const Settings& settings, std::vector<Failure>& failures);

struct PassOptions {
  std::vector<size_t> samples;
  PredictionStore* store = nullptr;
  InputDump* dump = nullptr;
  Progress progress;
};

// Fills in the result's counts, runs and notes, and returns the scores of the back ends that did not fail.
std::vector<ScoredSet> run_pass(const Plan& plan, const Preparer& preparer, std::vector<Predictor>& predictors,
                                const PassOptions& options, EvalResult& result);

// Runs the pass over the samples that belong to the shard of `eval_options`, and saves the predictions in the result
// instead of scoring them. Throws if any back end fails.
void run_shard(const Plan& plan, const Preparer& preparer, std::vector<Predictor>& predictors, PassOptions options,
               const EvalOptions& eval_options, EvalResult& result);

// An input error affects all back ends, and the first back end is the one that the others are compared with, so both
// kinds of failure end the run.
void keep_or_throw(const Error& error, size_t backend, const std::string& label, std::vector<Failure>& failures);

// Empty unless the runtime lowered the precision by itself.
std::string lowered_precision_note(const Runner& runner);

}  // namespace twinrun
