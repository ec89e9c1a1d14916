// Scores the float model and its converted variants on a dataset.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "evaluation/scoring/accumulators.h"
#include "text/text_model.h"
#include "twinrun/quantize_result.h"

namespace twinrun {

// These two metrics compare with the float model, so they need no labels.
inline constexpr const char* cosine_metric = "cosine";
inline constexpr const char* agreement_metric = "agreement";

// The samples, with what prepares them for a model: a preparer, or for text and sound a task.
struct SampleSource {
  SampleSource(const Plan& given, const ModelOnBackend& side, const Settings& settings);

  std::unique_ptr<TextTask> text;
  const Plan& plan;
  std::unique_ptr<Preparer> preparer;
  std::unique_ptr<Feeder> feeder;
};

// An AccuracyEvaluator scores models by one metric, and splits the samples into those that guide the search and those
// that are held out. The source must outlive it.
class AccuracyEvaluator {
 public:
  // One weight for each sample that could be read: 1 if it belongs to the subset, and 0 if not.
  using Subset = std::vector<uint32_t>;

  // Scores the float model, which `runner` runs. An empty `metric` selects the task's default.
  AccuracyEvaluator(const SampleSource& source, std::shared_ptr<Runner> runner, std::string metric, double max_drop,
                    const Settings& settings);

  const std::string& metric() const { return metric_; }
  const Direction& direction() const { return direction_; }
  // Why a gate on this metric would prove nothing. It is empty if a gate is meaningful.
  const std::string& inconclusive_reason() const { return inconclusive_reason_; }
  const std::vector<std::string>& notes() const { return notes_; }
  // The dataset indices of the samples that guide the search, in shuffled order.
  const std::vector<size_t>& search_samples() const { return search_samples_; }
  const Subset& search_subset() const { return search_subset_; }
  Subset held_out_subset() const;
  Subset all() const;

  // These scorers give only the chosen metric, and take a Subset as their weights.
  const Scorer& float_scorer() const { return float_scorer_; }
  Scorer score(const std::shared_ptr<Runner>& runner);
  // Compares `after` with the float model on the subset. The drop's confidence interval comes from `draws` bootstrap
  // draws.
  Outcome outcome(const Scorer& after, const Subset& subset, size_t draws) const;

 private:
  bool suits_task_metric();
  Scorer score_task(const std::shared_ptr<Runner>& runner);
  Scorer score_cosine(Runner& runner);
  Scorer score_text(const std::shared_ptr<Runner>& runner);
  Scorer chosen_metric_of(const ScoredSet& set, bool is_float_model);
  void split();

  const Plan& plan_;
  const SampleSource& source_;
  const Feeder& feeder_;
  std::shared_ptr<Runner> float_runner_;
  std::string metric_;
  Direction direction_;
  double max_drop_;
  Progress progress_;
  uint64_t seed_;
  std::shared_ptr<const PythonFunction> decode_;
  std::vector<size_t> samples_;  // Once the float model is scored, only those that could be read.
  std::vector<size_t> search_samples_;
  Subset search_subset_;
  std::vector<Tensor> float_predictions_;  // Only for the metric "agreement".
  std::shared_ptr<TextModel> float_text_model_;
  Scorer float_scorer_;
  std::string inconclusive_reason_;
  std::vector<std::string> notes_;
};

}  // namespace twinrun
