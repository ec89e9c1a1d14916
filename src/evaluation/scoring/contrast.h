// Compares several sets of predictions with the first: their differences, confidence intervals and gates.
#pragma once

#include <set>

#include "metrics/bootstrap.h"
#include "twinrun/score.h"

namespace twinrun {

// A gate allows this much beyond its limit, so that rounding cannot fail a value that lies exactly on the limit.
inline constexpr double gate_slack = 1e-12;

// The scores of one set of predictions, with a scorer that recomputes them for bootstrap draws of the samples.
struct ScoredSet {
  Scores scores;
  Scorer scorer;
  // For each metric, why a gate on it would prove nothing if this set were the first. The empty key applies to all
  // metrics.
  std::map<std::string, std::string> inconclusive_reasons;
  // The metrics in which this set does so much better than a trivial answer that it needs no gate to tell them apart.
  std::set<std::string> telling_metrics;
};

// Which way a metric gets worse.
struct Direction {
  bool is_lower_better = false;
  bool is_relative = false;  // A change counts as a share of the first value, since the metric has no scale of its own.

  // How much worse a change from `first` makes the metric. --max-drop limits this.
  double loss(double change, double first) const {
    return (is_lower_better ? change : 0 - change) / (is_relative ? first : 1);
  }
  // As in "drops by 0.0120", or "rises by a share of 0.0120".
  std::string loss_text(double amount) const;
};

Direction direction_of(const std::string& metric, const std::vector<std::string>& lower_is_better);

Metrics metrics_of(const std::vector<std::string>& names, const std::vector<double>& values);

void add_metric(ScoredSet& set, const std::string& name, size_t samples, const std::function<double(Weights)>& value);

// Fills in the scores, the metric names, the gates and the verdict. `result.metric` must hold the default metric.
void contrast_sets(ScoreResult& result, std::vector<ScoredSet> sets, const Contrast& contrast, uint64_t seed);

// Why a gate on the metric would prove nothing. It is empty if the gate is meaningful.
std::string why_inconclusive(const ScoredSet& first, const std::string& metric);

// Turns a verdict of match, or none, into inconclusive, with a note.
void mark_inconclusive(ScoreResult& result, const std::string& reason);

// What a gate's text ends with if the interval of the drop lies on both sides of the limit. Otherwise empty.
std::string interval_caveat(double low_drop, double high_drop, double limit);

// Adds a gate, and brings the verdict up to date.
void add_gate(ScoreResult& result, Gate gate);

}  // namespace twinrun
