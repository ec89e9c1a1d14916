// Several sets of predictions against the first: differences, their intervals, and the gate.
#pragma once

#include "metrics/bootstrap.h"
#include "twinrun/score.h"

namespace twinrun {

// One set, scored and ready to be scored again on other draws of the samples.
struct ScoredSet {
  Scores scores;
  Scorer scorer;
  // By metric, why a gate on it would show nothing if this set were the first. The empty name stands for all.
  std::map<std::string, std::string> inconclusive_reasons;
};

Metrics metrics_of(const std::vector<std::string>& names, const std::vector<double>& values);

void add_metric(ScoredSet& set, const std::string& name, size_t samples, const std::function<double(Weights)>& value);

// Fills in the results, the names, the gates and the verdict. `result.metric` holds the usual metric on entry.
void contrast_sets(ScoreResult& result, std::vector<ScoredSet> sets, const Contrast& contrast, uint64_t seed);

// Empty if there is none.
std::string why_inconclusive(const ScoredSet& first, const std::string& metric);

// Adds a gate, and brings the verdict up to date.
void add_gate(ScoreResult& result, Gate gate);

}  // namespace twinrun
