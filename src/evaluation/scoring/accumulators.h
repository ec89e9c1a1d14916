// Accumulates each back end's scores sample by sample, against the labels and against the first back end.
#pragma once

#include "evaluation/scoring/collector.h"
#include "evaluation/scoring/tally.h"

namespace twinrun {

// For each warning, the number of samples that have it, and the name of the first.
using WarningCounts = std::map<std::string, std::pair<size_t, std::string>>;

// The tally of classes, boxes and label maps.
class ScoreAccumulator : public Tally {
 public:
  explicit ScoreAccumulator(const Plan& plan)
      : plan_(plan), collector_(plan.dataset.has_labels ? make_collector(plan) : nullptr) {}

  void add(size_t index, const Prediction& prediction, const Tensor* first) override;
  void follow(const Tally& first) override;
  ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) override;
  std::string usual_metric() const override;

 private:
  const Plan& plan_;
  std::unique_ptr<Collector> collector_;
  std::vector<std::array<double, 2>> agreements_;
  std::vector<Flip> flips_;
  bool is_first_ = true;
  std::set<int64_t> classes_seen_;
  WarningCounts warnings_;
};

// What the result says about a back end apart from its scores.
struct EvaluatedBackend {
  BackendReport report;
  std::string note;  // Set if the runtime lowered the precision by itself.
};

// An EvalAccumulator holds a Tally for each back end, and fills in the parts of the result that follow from
// the predictions.
class EvalAccumulator {
 public:
  EvalAccumulator(const Plan& plan, size_t backends, double max_drop, EvalResult& result);

  bool is_active(size_t backend) const { return is_active_[backend]; }
  void drop(size_t backend) { is_active_[backend] = false; }
  void add(size_t index, const std::vector<Prediction>& predictions);
  // Returns the scores of the back ends that were not dropped. Several of them are always paired.
  std::vector<ScoredSet> finish(const std::vector<EvaluatedBackend>& backends, bool is_paired = false);

 private:
  const Dataset& dataset_;
  EvalResult& result_;
  std::vector<bool> is_active_;
  std::vector<std::unique_ptr<Tally>> tallies_;
  WarningCounts text_warnings_;  // They are about a text, and so the same on all back ends.
};

}  // namespace twinrun
