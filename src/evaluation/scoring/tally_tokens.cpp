// Perplexity, KL divergence and agreement of the top token, for language models.
#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "evaluation/decode/text_answers.h"
#include "evaluation/scoring/tally.h"
#include "metrics/classes.h"

namespace twinrun {
namespace {

class TokenTally : public Tally {
 public:
  explicit TokenTally(const Plan& plan) : plan_(plan) {}

  void add(size_t index, const Prediction& prediction, const Tensor* /*first*/) override {
    const TokenSums& sums = texts_.emplace_back(token_sums_of(prediction.tensor));
    indices_.push_back(index);
    top_tokens_.insert({sums.lowest_top, sums.highest_top});
    vocabulary_ = sums.vocabulary;
  }

  std::string usual_metric() const override { return "perplexity"; }

  ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) override {
    ScoredSet set{{.name = run.backend.name}};
    add_metric(set, "perplexity", texts_.size(),
               [mean = mean_of(&TokenSums::surprise)](Weights weights) { return std::exp(mean(weights)); });
    if (is_paired) {
      add_metric(set, "kl", texts_.size(), mean_of(&TokenSums::divergence));
      add_metric(set, "agreement", texts_.size(), mean_of(&TokenSums::agreed));
    }
    for (size_t i = 0; const TokenSums& text : texts_) {
      const Item& item = plan_.dataset.items[indices_[i++]];
      if (is_paired && text.agreed < text.tokens)
        run.flips.push_back(
            {.sample = item.name, .agreement = text.agreed / text.tokens, .text = excerpt_of(item.texts.front())});
    }
    const double perplexity = set.scores.metrics.at("perplexity");
    if (std::isnan(perplexity)) {
      set.inconclusive_reasons[""] = run.backend.name + " gives logits that are not finite";
      notes.push_back(set.inconclusive_reasons[""] + ".");
    } else if (perplexity > guessing_share * vocabulary_) {
      set.inconclusive_reasons["perplexity"] =
          fmt::format("{} does little better than guessing among its {:.0f} tokens", run.backend.name, vocabulary_);
      notes.push_back(set.inconclusive_reasons["perplexity"] + ". Check that the tokenizer is the model's own.");
    }
    if (top_tokens_.size() == 1)
      set.inconclusive_reasons.try_emplace("", run.backend.name + " always predicts the same token");
    return set;
  }

 private:
  // Guessing gives a perplexity of the vocabulary's size.
  static constexpr double guessing_share = 0.9;

  std::function<double(Weights)> mean_of(double TokenSums::* sum) const {
    std::vector<std::array<double, 2>> parts;
    for (const TokenSums& text : texts_) parts.push_back({text.*sum, text.tokens});
    return [parts](Weights weights) { return weighted_share(parts, weights); };
  }

  const Plan& plan_;
  std::vector<TokenSums> texts_;
  std::vector<size_t> indices_;
  std::set<double> top_tokens_;
  double vocabulary_ = 0;
};

}  // namespace

std::unique_ptr<Tally> tally_tokens(const Plan& plan) { return std::make_unique<TokenTally>(plan); }

}  // namespace twinrun
