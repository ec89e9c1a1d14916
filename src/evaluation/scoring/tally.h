// The metrics of one back end, summed up sample by sample. docs/datasets.md defines them.
#pragma once

#include <set>

#include "evaluation/decode/predictor.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// The metrics for which lower is better.
inline const std::set<std::string> text_costs = {"kl", "perplexity", "wer"};

// A Tally sums up the predictions of one back end, against the labels and against the first back end.
class Tally {
 public:
  virtual ~Tally() = default;
  // Samples come in the dataset's order. `first` is the first back end's prediction for the same sample, or null if
  // this is the first back end.
  virtual void add(size_t index, const Prediction& prediction, const Tensor* first) = 0;
  // Called before finish(), with the first back end's tally, which has finished.
  virtual void follow(const Tally& /*first*/) {}
  // `run.backend` must be set. The scorer takes one weight for each sample. `is_paired` adds the metrics that compare
  // with the first back end, which are always there if there are no labels.
  virtual ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) = 0;
  virtual std::string usual_metric() const = 0;
};

// The plan must outlive the tally.
std::unique_ptr<Tally> tally_tokens(const Plan& plan);
std::unique_ptr<Tally> tally_classes(const Plan& plan);
// A gate that allows `max_drop` shows nothing if the embeddings lie closer to each other than that.
std::unique_ptr<Tally> tally_embeddings(const Plan& plan, double max_drop);
std::unique_ptr<Tally> tally_words(const Plan& plan);

// Enough of a sample's text to know it by.
std::string excerpt_of(const std::string& text);

}  // namespace twinrun
