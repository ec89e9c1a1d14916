// Perplexity, KL divergence and agreement of the top token, for language models.
#include <algorithm>
#include <cmath>
#include <set>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/parallel.h"
#include "metrics/classes.h"
#include "sequence/distributions.h"
#include "text/tally.h"

namespace twinrun {
namespace {

// Sums over the predicted tokens of one text.
struct TokenSums {
  size_t index = 0;
  double tokens = 0;
  double surprise = 0;
  double divergence = 0;
  double agreed = 0;
};

class TokenTally : public Tally {
 public:
  explicit TokenTally(const Plan& plan) : plan_(plan) {}

  void add(size_t index, const Answer& own, const Answer& first) override {
    if (own.values.shape() != first.values.shape())
      fail_input("the models score {} and {} tokens, so their answers cannot be compared. Give two forms of one model",
                 first.values.shape().back(), own.values.shape().back());
    vocabulary_ = static_cast<size_t>(own.values.shape().back());
    std::vector<TokenSums> rows(own.next_tokens.size());
    std::vector<int64_t> tops(rows.size());
    parallel_for(rows.size(), [&](size_t row) {
      const Tensor ours = rows_of(own.values, row, 1);
      const Tensor theirs = rows_of(first.values, row, 1);
      const auto top = best_class(ours.values<float>());
      tops[row] = top.value_or(-1);
      rows[row] = {.surprise = top ? -log_probability(ours, own.next_tokens[row]) : NAN,
                   .divergence = !top             ? NAN
                                 : &own == &first ? 0
                                                  : kl_divergence(theirs, ours),
                   .agreed = top && top == best_class(theirs.values<float>()) ? 1.0 : 0.0};
    });
    top_tokens_.insert(tops.begin(), tops.end());
    if (texts_.empty() || texts_.back().index != index) texts_.push_back({index});
    TokenSums& sums = texts_.back();
    for (const TokenSums& row : rows)
      sums = {index, sums.tokens + 1, sums.surprise + row.surprise, sums.divergence + row.divergence,
              sums.agreed + row.agreed};
  }

  ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) override {
    ScoredSet set{{.name = run.backend.name}};
    add_metric(set, "perplexity", texts_.size(),
               [mean = mean_of(&TokenSums::surprise)](Weights weights) { return std::exp(mean(weights)); });
    if (is_paired) {
      add_metric(set, "kl", texts_.size(), mean_of(&TokenSums::divergence));
      add_metric(set, "agreement", texts_.size(), mean_of(&TokenSums::agreed));
    }
    for (const TokenSums& text : texts_) {
      const Item& item = plan_.dataset.items[text.index];
      if (is_paired && text.agreed < text.tokens)
        run.flips.push_back(
            {.sample = item.name, .agreement = text.agreed / text.tokens, .text = excerpt_of(item.texts.front())});
    }
    const double perplexity = set.scores.metrics.at("perplexity");
    if (std::isnan(perplexity)) {
      set.inconclusive_reasons[""] = run.backend.name + " gives logits that are not finite";
      notes.push_back(set.inconclusive_reasons[""] + ".");
    } else if (perplexity > guessing_share * static_cast<double>(vocabulary_)) {
      set.inconclusive_reasons["perplexity"] =
          fmt::format("{} does little better than guessing among its {} tokens", run.backend.name, vocabulary_);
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
  std::set<int64_t> top_tokens_;
  size_t vocabulary_ = 0;
};

}  // namespace

std::unique_ptr<Tally> tally_tokens(const Plan& plan) { return std::make_unique<TokenTally>(plan); }

}  // namespace twinrun
