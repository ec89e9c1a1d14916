#include "text/text_predictions.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/parallel.h"
#include "evaluation/decode/text_answers.h"
#include "metrics/classes.h"
#include "sequence/distributions.h"

namespace twinrun {
namespace {

// Adds one window of a text. The logits are [tokens, vocabulary], and `first` is null for the first back end.
void add_window(TokenSums& sums, const Tensor& logits, const Tensor* first, std::span<const int64_t> next_tokens) {
  if (first != nullptr && logits.shape() != first->shape())
    fail_input("the models score {} and {} tokens, so their answers cannot be compared. Give two forms of one model",
               first->shape().back(), logits.shape().back());
  std::vector<TokenSums> rows(next_tokens.size());
  parallel_for(rows.size(), [&](size_t row) {
    const Tensor ours = rows_of(logits, row, 1);
    const Tensor theirs = rows_of(first == nullptr ? logits : *first, row, 1);
    const auto top = best_class(ours.values<float>());
    rows[row] = {.surprise = top ? -log_probability(ours, next_tokens[row]) : NAN,
                 .divergence = !top               ? NAN
                               : first == nullptr ? 0
                                                  : kl_divergence(theirs, ours),
                 .agreed = top && top == best_class(theirs.values<float>()) ? 1.0 : 0.0,
                 .highest_top = static_cast<double>(top.value_or(-1))};
  });
  for (const TokenSums& row : rows)
    sums = {sums.tokens + 1,
            sums.surprise + row.surprise,
            sums.divergence + row.divergence,
            sums.agreed + row.agreed,
            static_cast<double>(logits.shape().back()),
            std::min(sums.lowest_top, row.highest_top),
            std::max(sums.highest_top, row.highest_top)};
}

// Each sample runs alone, on one back end after the other.
class TextPredictions : public PredictionSource {
 public:
  TextPredictions(const TextTask& task, std::vector<LoadedTextModel> models)
      : task_(task), models_(std::move(models)) {}

  std::vector<const Runner*> runners() const override {
    std::vector<const Runner*> all;
    for (const LoadedTextModel& each : models_) all.push_back(each.runner.get());
    return all;
  }

  size_t chunk_size() const override { return 1; }

  void start(std::vector<Chunk> chunks, InputDump* dump) override {
    chunks_ = std::move(chunks);
    done_ = 0;
    dump_ = dump;
  }

  std::vector<PredictedSample> next(Roster& roster) override {
    const size_t index = chunks_.at(done_++).front();
    const EncodedItem encoded = task_.encode(index);
    if (!encoded.problem.empty()) return {{index, encoded.problem}};
    PredictedSample sample{.index = index, .predictions = std::vector<Prediction>(models_.size())};
    std::vector<TokenSums> sums(models_.size());
    for (size_t part = 0; part < encoded.pieces.size(); ++part) {
      Answer first;
      for (size_t i = 0; i < models_.size(); ++i) {
        if (!roster.is_active(i)) continue;
        try {
          const Piece piece = piece_for(models_[i].runner->side().model, index, encoded, part);
          if (dump_ != nullptr && index < InputDump::most_samples) dump_->add(i, models_[i].model->feed(piece));
          const Answer own = models_[i].model->answer(piece);
          if (i == 0) first = own;
          if (task_.task() == Task::language_model)
            add_window(sums[i], own.values, i == 0 || !roster.is_active(0) ? nullptr : &first.values,
                       piece.next_tokens);
          sample.predictions[i].tensor = prediction_of(own, sums[i], index);
        } catch (const Error& error) {
          roster.drop(i, error);
        }
      }
    }
    if (!encoded.warning.empty()) sample.predictions.front().warnings.insert(encoded.warning);
    return {sample};
  }

 private:
  // Each side reads a text as its own tokenizer has it.
  Piece piece_for(const fs::path& model, size_t index, const EncodedItem& usual, size_t part) const {
    if (!task_.has_own_files(model)) return usual.pieces[part];
    const EncodedItem own = task_.encode(index, model);
    if (own.pieces.size() != usual.pieces.size() || own.pieces[part].tokens != usual.pieces[part].tokens ||
        own.pieces[part].next_tokens != usual.pieces[part].next_tokens)
      fail_input(
          "the tokenizer beside {} makes other tokens of {} than the first model's, so their scores cannot be "
          "compared. "
          "`twinrun compare` shows how they differ, and --tokenizer gives both the same",
          model.string(), task_.plan().dataset.items[index].name);
    return own.pieces[part];
  }

  Tensor prediction_of(const Answer& answer, const TokenSums& sums, size_t index) const {
    if (task_.task() == Task::language_model) return to_prediction(sums);
    if (task_.task() != Task::speech) return copy(answer.values);
    TextCodec& codec = task_.codec();
    return to_prediction(Hearing{codec.plain_words(task_.plan().dataset.items[index].label_text),
                                 codec.plain_words(answer.transcript), answer.transcript});
  }

  const TextTask& task_;
  std::vector<LoadedTextModel> models_;
  std::vector<Chunk> chunks_;
  size_t done_ = 0;
  InputDump* dump_ = nullptr;
};

}  // namespace

std::unique_ptr<PredictionSource> text_predictions(const TextTask& task, std::vector<LoadedTextModel> models) {
  return std::make_unique<TextPredictions>(task, std::move(models));
}

std::unique_ptr<PredictionSource> text_predictions(const TextTask& task, std::vector<ModelOnBackend> sides,
                                                   std::vector<Failure>& failures) {
  for (ModelOnBackend& side : sides) side = for_task(sides.size() == 1 ? side.alone() : side, task);
  std::vector<LoadedTextModel> models(sides.size());
  load_each(sides, failures, [&](size_t side, const std::shared_ptr<Runner>& runner) {
    models[side] = {runner, make_text_model(task, runner)};
  });
  std::erase_if(models, [](const LoadedTextModel& each) { return each.model == nullptr; });
  return text_predictions(task, std::move(models));
}

}  // namespace twinrun
