// The word error rate of speech recognition.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "evaluation/decode/text_answers.h"
#include "evaluation/scoring/tally.h"
#include "metrics/classes.h"
#include "metrics/word_errors.h"

namespace twinrun {
namespace {

// A model that says nothing has a rate of 1. Above this one, the first back end leaves too little room to get worse.
constexpr double useless_word_error_rate = 0.9;

class WordTally : public Tally {
 public:
  explicit WordTally(const Plan& plan) : plan_(plan) {}

  void add(size_t index, const Prediction& prediction, const Tensor* first) override {
    const Item& item = plan_.dataset.items[index];
    const Hearing own = hearing_of(prediction.tensor);
    const Hearing theirs = first == nullptr ? own : hearing_of(*first);
    const std::vector<std::string> words = words_in(own.heard);
    const std::vector<std::string> first_words = words_in(theirs.heard);
    const std::vector<std::string> spoken = plan_.dataset.has_labels ? words_in(own.spoken) : first_words;
    errors_.push_back({static_cast<double>(word_errors(spoken, words)), static_cast<double>(spoken.size())});
    agreements_.push_back({words == first_words ? 1.0 : 0.0, 1});
    transcripts_.push_back({item.name, own.transcript});
    if (words == first_words) return;
    const auto longer = static_cast<double>(std::max(words.size(), first_words.size()));
    flips_.push_back({.sample = item.name,
                      .agreement = 1 - static_cast<double>(word_errors(first_words, words)) / longer,
                      .text = fmt::format("{} -> {}", excerpt_of(theirs.transcript), excerpt_of(own.transcript))});
  }

  std::string usual_metric() const override { return "wer"; }

  ScoredSet finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) override {
    ScoredSet set{{.name = run.backend.name}};
    add_metric(set, "wer", errors_.size(),
               [errors = errors_](Weights weights) { return weighted_share(errors, weights); });
    if (is_paired)
      add_metric(set, "agreement", errors_.size(),
                 [same = agreements_](Weights weights) { return weighted_share(same, weights); });
    const auto is_as_first = [&](const Transcript& each) { return each.text == transcripts_.front().text; };
    if (transcripts_.size() > 1 && std::ranges::all_of(transcripts_, is_as_first))
      set.inconclusive_reasons[""] = run.backend.name + " hears the same in every recording";
    if (const double rate = set.scores.metrics.at("wer"); std::isnan(rate)) {
      set.inconclusive_reasons[""] = "no word was spoken";
    } else if (rate > useless_word_error_rate && plan_.dataset.has_labels) {
      set.inconclusive_reasons["wer"] = run.backend.name + " does little better than silence";
      notes.push_back(set.inconclusive_reasons["wer"] + ". Check that the transcripts belong to these recordings.");
    }
    run.flips = std::move(flips_);
    run.transcripts = std::move(transcripts_);
    return set;
  }

 private:
  const Plan& plan_;
  std::vector<std::array<double, 2>> errors_;
  std::vector<std::array<double, 2>> agreements_;
  std::vector<Transcript> transcripts_;
  std::vector<Flip> flips_;
};

}  // namespace

std::unique_ptr<Tally> tally_words(const Plan& plan) { return std::make_unique<WordTally>(plan); }

}  // namespace twinrun
