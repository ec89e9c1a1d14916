// Each back end's standing as the samples go by: against the labels, and against the first back end.
#pragma once

#include <deque>

#include "evaluation/decode/predictor.h"
#include "evaluation/scoring/collector.h"

namespace twinrun {

class ScoreAccumulator {
 public:
  explicit ScoreAccumulator(const Plan& plan)
      : plan_(plan), collector_(plan.dataset.has_labels ? make_collector(plan) : nullptr) {}

  // `first` is null for the first back end itself.
  void add(size_t index, const Prediction& prediction, const Tensor* first);
  // `run.backend` is set on entry. `with_agreement` adds that metric, which is the only one without labels.
  ScoredSet finish(BackendRun& run, bool with_agreement, std::vector<std::string>& notes);
  std::string usual_metric() const;

 private:
  const Plan& plan_;
  std::unique_ptr<Collector> collector_;
  std::vector<std::array<double, 2>> agreements_;
  std::vector<Flip> flips_;
  bool is_first_ = true;
  std::set<int64_t> classes_seen_;
  // How many samples have each remark, and the first that has.
  std::map<std::string, std::pair<size_t, std::string>> warnings_;
};

struct EvaluatedBackend {
  BackendReport report;
  std::string note;  // If it lowered the precision by itself.
};

// The boards of all back ends. It fills in all of the result that the predictions decide.
class EvalAccumulator {
 public:
  EvalAccumulator(const Plan& plan, size_t backends, EvalResult& result);

  bool is_active(size_t backend) const { return is_active_[backend]; }
  void drop(size_t backend) { is_active_[backend] = false; }
  void add(size_t index, const std::vector<Prediction>& predictions);
  // The scores of those that were not dropped.
  std::vector<ScoredSet> finish(const std::vector<EvaluatedBackend>& backends);

 private:
  EvalResult& result_;
  std::vector<bool> is_active_;
  std::deque<ScoreAccumulator> accumulators_;
};

}  // namespace twinrun
