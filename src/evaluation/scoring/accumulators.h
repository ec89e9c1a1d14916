// Accumulates each back end's scores sample by sample, against the labels and against the first back end.
#pragma once

#include <deque>

#include "evaluation/decode/predictor.h"
#include "evaluation/scoring/collector.h"

namespace twinrun {

// A ScoreAccumulator gathers the metrics of one back end, and the samples on which it disagrees with the first.
class ScoreAccumulator {
 public:
  explicit ScoreAccumulator(const Plan& plan)
      : plan_(plan), collector_(plan.dataset.has_labels ? make_collector(plan) : nullptr) {}

  // `first` is the first back end's prediction for the same sample, or null if this is the first back end.
  void add(size_t index, const Prediction& prediction, const Tensor* first);
  // `run.backend` must be set. `with_agreement` adds the metric "agreement", which is always added if there are no
  // labels.
  ScoredSet finish(BackendRun& run, bool with_agreement, std::vector<std::string>& notes);
  // Called before finish(), with the first back end's accumulator, which has finished.
  void follow(const ScoreAccumulator& first);
  std::string usual_metric() const;

 private:
  const Plan& plan_;
  std::unique_ptr<Collector> collector_;
  std::vector<std::array<double, 2>> agreements_;
  std::vector<Flip> flips_;
  bool is_first_ = true;
  std::set<int64_t> classes_seen_;
  // For each warning, the number of samples that have it, and the name of the first.
  std::map<std::string, std::pair<size_t, std::string>> warnings_;
};

// What the result says about a back end apart from its scores.
struct EvaluatedBackend {
  BackendReport report;
  std::string note;  // Set if the runtime lowered the precision by itself.
};

// An EvalAccumulator holds a ScoreAccumulator for each back end, and fills in the parts of the result that follow from
// the predictions.
class EvalAccumulator {
 public:
  EvalAccumulator(const Plan& plan, size_t backends, EvalResult& result);

  bool is_active(size_t backend) const { return is_active_[backend]; }
  void drop(size_t backend) { is_active_[backend] = false; }
  void add(size_t index, const std::vector<Prediction>& predictions);
  // Returns the scores of the back ends that were not dropped.
  std::vector<ScoredSet> finish(const std::vector<EvaluatedBackend>& backends);

 private:
  EvalResult& result_;
  std::vector<bool> is_active_;
  std::deque<ScoreAccumulator> accumulators_;
};

}  // namespace twinrun
