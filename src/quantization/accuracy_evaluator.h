// The dataset of a quantization: which samples serve what, and how a model scores on them.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "evaluation/scoring/accumulators.h"
#include "twinrun/quantize_result.h"

namespace twinrun {

// These two metrics compare with the float model, so they need no labels.
inline constexpr const char* cosine_metric = "cosine";
inline constexpr const char* agreement_metric = "agreement";

// It holds on to the plan, the preparer and the feeder.
class AccuracyEvaluator {
 public:
  // A one for each sample that was scored and belongs to the part.
  using Subset = std::vector<uint32_t>;

  // Scores the float model. An empty metric is the task's usual one.
  AccuracyEvaluator(const Plan& plan, const Preparer& preparer, const Feeder& feeder, std::shared_ptr<Runner> runner,
                    std::string metric, const Settings& settings);

  const std::string& metric() const { return metric_; }
  // Why a gate would show nothing; empty if it would.
  const std::string& inconclusive_reason() const { return inconclusive_reason_; }
  const std::vector<std::string>& notes() const { return notes_; }
  // Shuffled, and without those that are held out.
  const std::vector<size_t>& search_samples() const { return search_samples_; }
  const Subset& search_subset() const { return search_subset_; }
  Subset held_out_subset() const;
  Subset all() const;

  // The metric alone, for any part.
  const Scorer& float_scorer() const { return float_scorer_; }
  Scorer score(const std::shared_ptr<Runner>& runner);
  // Against the float model, with an interval from so many draws.
  Outcome outcome(const Scorer& after, const Subset& subset, size_t draws) const;

 private:
  bool suits_task_metric();
  Scorer score_task(const std::shared_ptr<Runner>& runner);
  Scorer score_cosine(Runner& runner);
  void split();

  const Plan& plan_;
  const Preparer& preparer_;
  const Feeder& feeder_;
  std::shared_ptr<Runner> float_runner_;
  std::string metric_;
  Progress progress_;
  uint64_t seed_;
  std::shared_ptr<const PythonFunction> decode_;
  std::vector<size_t> samples_;  // After the first pass, those that could be read.
  std::vector<size_t> search_samples_;
  Subset search_subset_;
  std::vector<Tensor> float_predictions_;  // Only for the metric "agreement".
  Scorer float_scorer_;
  std::string inconclusive_reason_;
  std::vector<std::string> notes_;
};

}  // namespace twinrun
