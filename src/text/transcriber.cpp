#include "text/transcriber.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "model/folder.h"
#include "sequence/token_model.h"

namespace twinrun {
namespace {

// For a model that states no context, since one that is broken may never end.
constexpr int64_t longest_transcript = 448;

// What generation_config.json says about the tokens of a transcript.
struct TranscriptRules {
  // The tokens before the text: the language, the task, and that no times are wanted. Each is the likeliest of its
  // list.
  std::vector<std::vector<int64_t>> preamble;
  std::vector<int64_t> suppressed;
  std::vector<int64_t> suppressed_first;
};

std::vector<int64_t> tokens_under(const Json& object, const std::string& key) {
  std::vector<int64_t> tokens;
  if (!object.contains(key)) return tokens;
  for (const Json& token : object.at(key)) {
    if (token.is_number_unsigned()) tokens.push_back(token.get<int64_t>());
  }
  return tokens;
}

std::string word_under(const Json& object, const std::string& key) {
  const Json value = object.contains(key) ? object.at(key) : Json();
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : dump_json(value);
}

// Pairs of a position and its token. A token of null leaves an empty list.
std::vector<std::vector<int64_t>> forced_tokens(const Json& stated, const TextTask& task) {
  const std::string key = "forced_decoder_ids";
  const Json config = word_under(stated, key).empty() ? parse_json(task.config().json, "config.json") : stated;
  std::vector<std::vector<int64_t>> tokens;
  for (const Json& pair : config.contains(key) ? config.at(key) : Json()) {
    if (!pair.is_array() || pair.size() != 2 || pair[0] != tokens.size() + 1 ||
        !(pair[1].is_null() || pair[1].is_number_unsigned()))
      fail_input("the model's {} has {}, and a token for position {} was expected. Mend that, or set `language`", key,
                 dump_json(pair), tokens.size() + 1);
    tokens.push_back(pair[1].is_null() ? std::vector<int64_t>() : std::vector{pair[1].get<int64_t>()});
  }
  return tokens;
}

// As transformers' generate() has them: a language or a task takes the place of the forced tokens.
TranscriptRules transcript_rules(const TextTask& task) {
  const Json stated =
      parse_json(task.text_beside("generation_config.json").value_or(task.config().json), "generation_config.json");
  const auto token_of = [&](const char* table, const std::string& name, const char* what, const std::string& given) {
    auto tokens = stated.contains(table) ? tokens_under(stated.at(table), name) : std::vector<int64_t>();
    if (tokens.empty())
      fail_input(
          "the {} is '{}', which the model's generation_config.json does not list under {}. Give one that it does, or "
          "leave it out",
          what, given, table);
    return tokens;
  };
  const std::string& asked = task.plan().recipe.language;
  const std::string language = asked.empty() ? word_under(stated, "language") : asked;
  const std::string purpose = word_under(stated, "task");
  TranscriptRules rules{.suppressed = tokens_under(stated, "suppress_tokens"),
                        .suppressed_first = tokens_under(stated, "begin_suppress_tokens")};
  auto& preamble = rules.preamble;
  if (language.empty() && purpose.empty()) preamble = forced_tokens(stated, task);
  if (preamble.empty()) preamble.emplace_back();
  if (!language.empty())
    preamble.front() = token_of("lang_to_id", task.codec().language_token(language), "language", language);
  if (preamble.front().empty()) preamble.front() = tokens_under(stated, "lang_to_id");
  if (!purpose.empty() || (!language.empty() && stated.contains("task_to_id")))
    preamble.push_back(token_of("task_to_id", purpose.empty() ? "transcribe" : purpose, "task", purpose));
  if (const auto untimed = tokens_under(stated, "no_timestamps_token_id"); preamble.back() != untimed)
    preamble.push_back(untimed);
  std::erase(preamble, std::vector<int64_t>());
  return rules;
}

bool is_encoder_part(const Runner& runner) {
  const auto signature = runner.signature();
  return signature && !signature->ports.empty() && std::ranges::count(signature->ports, "input_ids", &Port::name) == 0;
}

TokenModel whole_model(std::shared_ptr<Runner> part) {
  if (!is_encoder_part(*part)) return TokenModel(std::move(part));
  const ModelOnBackend& side = part->side();
  const fs::path decoder =
      main_file(fs::absolute(side.model).parent_path(), {side.graph ? FormatKind::onnx : FormatKind::openvino_ir});
  if (!encoder_beside(decoder))
    fail_input(
        "{} is an encoder, and no decoder_model with its encoder_model lies beside it. Put it into the folder of the "
        "export",
        side.model.string());
  auto loaded = std::make_shared<Runner>(side.with_part(decoder));
  return TokenModel(std::move(loaded), {}, std::move(part));
}

class Transcriber : public TextModel {
 public:
  Transcriber(const TextTask& task, std::shared_ptr<Runner> runner)
      : task_(task),
        codec_(task.codec(runner->side().model)),
        rules_(transcript_rules(task)),
        holds_encoder_(is_encoder_part(*runner)),
        model_(whole_model(std::move(runner))) {}

  Answer answer(const Piece& piece) override {
    const Written written = write(piece);
    return {.transcript = std::string(trimmed(codec_.decode(std::span(written.tokens).subspan(written.preamble))))};
  }

  Tensors feed(const Piece& piece) override {
    if (holds_encoder_) return model_.encoder_feed(model_.batch_of(prompt_of(piece), {}));
    const TokenBatch batch = model_.batch_of(prompt_of(piece), write(piece).tokens);
    return model_.decoder_feed(batch, 0, model_.encode(batch));
  }

 private:
  struct Written {
    std::vector<int64_t> tokens;  // Without the start and the end.
    size_t preamble = 0;          // So many first ones are no text.
  };

  Prompt prompt_of(const Piece& piece) const {
    return {.tokens = {task_.config().start_token.value_or(0)}, .source = piece.inputs};
  }

  Written write(const Piece& piece) {
    const ModelConfig& config = task_.config();
    Written written;
    std::vector<double> logits = to_doubles(model_.start({prompt_of(piece)}).front().tensor);
    const auto go_on_with = [&](int64_t token) {
      written.tokens.push_back(token);
      logits = to_doubles(model_.next({token}).front().tensor);
    };
    const auto is_known = [&](int64_t token) { return token < std::ssize(logits); };
    const auto score_of = [&](int64_t token) {
      return is_known(token) ? logits[static_cast<size_t>(token)] : -double{INFINITY};
    };
    const auto suppress = [&](const std::vector<int64_t>& tokens) {
      for (const int64_t token : tokens) {
        if (is_known(token)) logits[static_cast<size_t>(token)] = -double{INFINITY};
      }
    };
    for (const std::vector<int64_t>& choices : rules_.preamble) go_on_with(std::ranges::max(choices, {}, score_of));
    written.preamble = written.tokens.size();
    suppress(rules_.suppressed_first);
    while (std::ssize(written.tokens) + 1 < config.context.value_or(longest_transcript)) {
      suppress(rules_.suppressed);
      const int64_t token = std::ranges::max_element(logits) - logits.begin();
      if (std::ranges::count(config.end_tokens, token) > 0) break;
      go_on_with(token);
    }
    return written;
  }

  const TextTask& task_;
  TextCodec& codec_;
  TranscriptRules rules_;
  bool holds_encoder_;
  TokenModel model_;
};

}  // namespace

std::unique_ptr<TextModel> make_transcriber(const TextTask& task, std::shared_ptr<Runner> runner) {
  return std::make_unique<Transcriber>(task, std::move(runner));
}

}  // namespace twinrun
