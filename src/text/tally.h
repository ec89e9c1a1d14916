// The metrics of the tasks that take text or sound. docs/text.md defines them.
#pragma once

#include <set>

#include "evaluation/dataset/plan.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// The metrics for which lower is better.
inline const std::set<std::string> text_costs = {"kl", "perplexity", "wer"};

// What a model makes of a sample, or of one window of a long text.
struct Answer {
  Tensor values;                     // float32: the logits as [tokens, vocabulary], the class scores, or the embedding.
  std::vector<int64_t> next_tokens;  // For each row of logits, the token that really follows.
  std::string transcript;
  std::vector<std::string> words;  // The transcript's, in lower case and without punctuation.
};

// A Tally sums up the answers of one back end, against the labels and against the first back end.
class Tally {
 public:
  virtual ~Tally() = default;
  // Samples come in the dataset's order, and the windows of one follow each other. For the first back end, `first` is
  // `own` itself.
  virtual void add(size_t index, const Answer& own, const Answer& first) = 0;
  // `run.backend` must be set. The scorer takes one weight for each sample, and its first metric is the usual one.
  // `is_paired` adds the metrics that compare with the first back end.
  virtual ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) = 0;
};

// The plan must outlive the tally.
std::unique_ptr<Tally> tally_tokens(const Plan& plan);
std::unique_ptr<Tally> tally_classes(const Plan& plan);
// A gate that allows `max_drop` shows nothing if the embeddings lie closer to each other than that.
std::unique_ptr<Tally> tally_embeddings(const Plan& plan, double max_drop);
// Here each item's `label_text` is already in the form of Answer::words.
std::unique_ptr<Tally> tally_words(const Plan& plan);

// Enough of a sample's text to know it by.
std::string excerpt_of(const std::string& text);

}  // namespace twinrun
