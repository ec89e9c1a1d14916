#include "text/text_model.h"

#include <algorithm>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "metrics/classes.h"
#include "sequence/token_model.h"
#include "text/transcriber.h"

namespace twinrun {
namespace {

std::vector<Port> ports_taken_by(const Runner& runner) { return runner.signature().value_or(Signature()).ports; }

// Of an output [batch, ...], the first row, as float32.
Tensor first_row(const Tensor& output) {
  const Shape inner(output.shape().begin() + 1, output.shape().end());
  return astype(rows_of(output, 0, 1), DType::float32).reshape(inner);
}

class LanguageModel : public TextModel {
 public:
  explicit LanguageModel(std::shared_ptr<Runner> runner) : model_(std::move(runner)) {
    if (model_.config().has_encoder)
      fail_input("{} has an encoder, and perplexity is for models without one. compare --prompts judges it",
                 model_.decoder().side().model.string());
  }

  Answer answer(const Piece& piece) override {
    const Tensor logits = first_row(model_.one_pass(prompt_of(piece), {}).front().tensor);
    if (logits.shape()[0] < std::ssize(piece.tokens) || logits.shape()[1] <= std::ranges::max(piece.next_tokens))
      fail_input(
          "{} gives the logits {} for {} up to {}; perplexity needs a row for each token, with a column for the "
          "next. Export it with all positions, and use its own tokenizer",
          model_.decoder().side().label, shape_text(logits.shape()), counted(piece.tokens.size(), "token"),
          std::ranges::max(piece.next_tokens));
    return {rows_of(logits, 0, piece.tokens.size())};
  }

  Tensors feed(const Piece& piece) override {
    // Calibration holds every activation of a run at once.
    constexpr size_t most_fed_tokens = 256;
    Piece start = piece;
    start.tokens.resize(std::min(start.tokens.size(), most_fed_tokens));
    return model_.decoder_feed(model_.batch_of(prompt_of(start), {}), 0, {});
  }

 private:
  // Padding on the right changes no earlier position.
  Prompt prompt_of(const Piece& piece) const {
    Prompt prompt{.tokens = piece.tokens};
    const auto length = fixed_size(ports_taken_by(model_.decoder()), "input_ids", 1);
    prompt.tokens.resize(length.value_or(piece.tokens.size()), model_.config().pad_token);
    return prompt;
  }

  TokenModel model_;
};

// A classifier, an embedding model, or a recogniser that gives a letter for each frame (CTC).
class OnePassModel : public TextModel {
 public:
  OnePassModel(const TextTask& task, std::shared_ptr<Runner> runner)
      : task_(task), runner_(std::move(runner)), ports_(ports_taken_by(*runner_)) {}

  Answer answer(const Piece& piece) override {
    const Tensors outputs = runner_->run(feed(piece));
    if (task_.task() == Task::text_classification) return {first_row(output_among(outputs, {"logits"}, 2, 2))};
    if (task_.task() == Task::speech) return spelled(first_row(output_among(outputs, {"logits"}, 3, 3)));
    std::vector<std::string> names = {"last_hidden_state", "token_embeddings"};
    if (!task_.plan().recipe.pooling) names.insert(names.begin(), {"sentence_embedding", "text_embeds"});
    const Tensor vectors = first_row(output_among(outputs, names, 2, 3));
    if (vectors.shape().size() == 1) return {task_.head(runner_->side().model).truncated(vectors)};
    const size_t tokens = std::min(at(piece.inputs, "input_ids").size(), static_cast<size_t>(vectors.shape()[0]));
    return {task_.head(runner_->side().model).embedding(rows_of(vectors, 0, tokens))};
  }

  Tensors feed(const Piece& piece) override {
    if (ports_.empty()) return piece.inputs;
    Tensors inputs;
    for (const Port& port : ports_) {
      Tensor tensor = input_for(port.name, piece);
      if (const auto length = fixed_size(ports_, port.name, 1); length && task_.task() != Task::speech) {
        std::vector<double> values = to_doubles(tensor);
        values.resize(*length, port.name == "input_ids" ? static_cast<double>(task_.config().pad_token) : 0);
        tensor = from_doubles(tensor.dtype(), {1, std::ssize(values)}, values);
      }
      tensor = take(tensor, 0, std::vector<int64_t>(fixed_size(ports_, port.name, 0).value_or(1)));
      inputs.push_back({port.name, astype(tensor, port.dtype.value_or(tensor.dtype()))});
    }
    return inputs;
  }

 private:
  Tensor input_for(const std::string& name, const Piece& piece) const {
    if (const Tensor* given = find(piece.inputs, name)) return *given;
    if (name != "token_type_ids" && name != "position_ids" && name != "attention_mask")
      fail_input(
          "{} takes '{}', and its tokenizer gives {}. Export it with those names, or name its own with --tokenizer",
          runner_->side().model.string(), name, quoted_list(names_of(piece.inputs)));
    const int64_t length = piece.inputs.front().tensor.shape().at(1);
    std::vector<double> values(static_cast<size_t>(length), name == "attention_mask" ? 1 : 0);
    if (name == "position_ids") std::iota(values.begin(), values.end(), 0.0);
    return from_doubles(DType::int64, {1, length}, values);
  }

  // The output that the recipe names, or else the first of these names, or else the only one.
  Tensor output_among(const Tensors& outputs, std::vector<std::string> names, size_t lowest_rank,
                      size_t highest_rank) const {
    const std::string& chosen = task_.plan().recipe.decoding.output;
    if (!chosen.empty()) names = {chosen};
    const auto named =
        std::ranges::find_if(names, [&](const std::string& name) { return find(outputs, name) != nullptr; });
    if (named == names.end() && (outputs.size() != 1 || !chosen.empty()))
      fail_input("{} gives {}, and one of {} was expected. Name the output with --set 'decode: {{output: NAME}}'",
                 runner_->side().label, quoted_list(names_of(outputs)), quoted_list(names));
    const Tensor& output = named == names.end() ? outputs.front().tensor : at(outputs, *named);
    if (output.shape().size() < lowest_rank || output.shape().size() > highest_rank || output.size() == 0 ||
        !is_float(output.dtype()))
      fail_input("{} gives {}, which is no answer for the task {}. Give another --task", runner_->side().label,
                 type_text(output), task_names[static_cast<size_t>(task_.task())]);
    return output;
  }

  // The tokenizer joins repeated letters, and for that it must see the blanks between them.
  Answer spelled(const Tensor& logits) const {
    std::vector<int64_t> letters;
    for (size_t frame = 0; std::cmp_less(frame, logits.shape()[0]); ++frame)
      letters.push_back(best_class(rows_of(logits, frame, 1).values<float>()).value_or(task_.config().pad_token));
    return {.transcript = task_.codec(runner_->side().model).decode(letters, true)};
  }

  const TextTask& task_;
  std::shared_ptr<Runner> runner_;
  std::vector<Port> ports_;
};

bool writes_transcripts(const TextTask& task) { return task.task() == Task::speech && task.config().has_encoder; }

}  // namespace

ModelOnBackend for_task(const ModelOnBackend& side, const TextTask& task) {
  return task.task() == Task::language_model || writes_transcripts(task) ? for_tokens(side) : side;
}

std::unique_ptr<TextModel> make_text_model(const TextTask& task, std::shared_ptr<Runner> runner) {
  if (task.task() == Task::language_model) return std::make_unique<LanguageModel>(std::move(runner));
  if (writes_transcripts(task)) return make_transcriber(task, std::move(runner));
  return std::make_unique<OnePassModel>(task, std::move(runner));
}

}  // namespace twinrun
