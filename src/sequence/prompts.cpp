#include "sequence/prompts.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/random.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/seeded.h"

namespace twinrun {
namespace {

std::string text_in_json(const Line& line, const fs::path& path) {
  const std::string place = fmt::format("line {} of {}", line.number, path.string());
  const Json value = parse_json(line.text, place);
  if (value.is_string()) return value.get<std::string>();
  for (const char* key : {"text", "prompt"}) {
    if (value.contains(key) && value.at(key).is_string()) return value.at(key).get<std::string>();
  }
  fail_input(R"({} has no text. Write each line as {{"text": "..."}})", place);
}

void require_fits(const Prompt& prompt, const ModelConfig& config, size_t steps) {
  const size_t needed = prompt.tokens.size() + steps - 1;
  if (config.context && std::cmp_greater(needed, *config.context)) {
    fail_input("{} has {}, so {} need {} positions, and the model has {}. Shorten the prompt, or lower --steps",
               prompt.name, counted(prompt.tokens.size(), "token"), counted(steps, "step"), needed, *config.context);
  }
}

void require_known(std::span<const int64_t> tokens, const std::string& name, const ModelConfig& config) {
  if (tokens.empty()) fail_input("{} gives no token. Write some text there", name);
  if (config.vocabulary && std::ranges::max(tokens) >= *config.vocabulary) {
    fail_input("{} has the token {}, and the model knows {}. Name its own tokenizer with --tokenizer", name,
               std::ranges::max(tokens), *config.vocabulary);
  }
}

}  // namespace

std::vector<PromptSource> read_prompts(const fs::path& path) {
  std::vector<PromptSource> prompts;
  if (!fs::exists(path)) fail_input("cannot read the prompts {}: there is no such file", path.string());
  const std::string extension = extension_of(path);
  if (fs::is_directory(path) || extension == ".wav") {
    for (const fs::path& wav : fs::is_directory(path) ? files_in(path, {".wav"}) : std::vector{path})
      prompts.push_back({.name = wav.filename(), .wav = fs::absolute(wav)});
  } else if (extension == ".csv" || extension == ".tsv" || extension == ".json" || extension == ".mp3" ||
             extension == ".flac") {
    fail_input("{} is a {} file; prompts are lines of text, JSON Lines (.jsonl) or WAV files", path.string(),
               extension);
  } else {
    for (const Line& line : read_lines(path)) {
      prompts.push_back({.name = fmt::format("prompt {}", prompts.size() + 1),
                         .text = extension == ".jsonl" ? text_in_json(line, path) : line.text});
    }
  }
  if (prompts.empty())
    fail_input("{} holds no prompt. Give a file with one line of text for each, or a folder of WAV files",
               path.string());
  return prompts;
}

Tensors encode_prompt(const PromptSource& source, TextCodec& codec) {
  return source.wav.empty() ? codec.encode(source.text) : codec.features(source.wav);
}

Prompt make_prompt(const PromptSource& source, TextCodec& codec, const ModelConfig& config, size_t steps) {
  if (!source.wav.empty() && !config.has_encoder) fail_input("{} is sound, and the model reads text", source.name);
  Prompt prompt{.name = source.name, .source = encode_prompt(source, codec)};
  if (const Tensor* ids = find(prompt.source, "input_ids")) {
    prompt.tokens.assign(ids->values<int64_t>().begin(), ids->values<int64_t>().end());
    require_known(prompt.tokens, prompt.name, config);
  }
  if (config.has_encoder) {
    require_fits(prompt, config, 1);
    prompt.tokens = {config.start_token.value_or(0)};
  } else {
    prompt.source.clear();
  }
  require_fits(prompt, config, steps);
  return prompt;
}

Prompt seeded_prompt(const ModelConfig& config, const std::vector<Port>& encoder_ports, size_t steps, uint64_t seed,
                     size_t index) {
  if (!config.vocabulary)
    fail_input("the size of the model's vocabulary is not known. Put its config.json beside it, or give --prompts");
  constexpr size_t shortest = 3;
  constexpr size_t lengths = 7;
  Random random(Random(seed).next() + index);
  std::vector<int64_t> tokens(shortest + (index * 4 + 2) % lengths);
  for (int64_t& token : tokens) token = static_cast<int64_t>(random.next() % static_cast<uint64_t>(*config.vocabulary));
  Prompt prompt{.name = fmt::format("seeded {}", index), .tokens = tokens};
  if (!encoder_ports.empty()) {
    const Shape shape = {1, std::ssize(tokens)};
    if (std::ranges::count(encoder_ports, "input_ids", &Port::name) > 0) {
      prompt.source = {{"input_ids", Tensor::copy_of(DType::int64, shape, tokens.data())},
                       {"attention_mask", from_doubles(DType::int64, shape, std::vector(tokens.size(), 1.0))}};
    } else {
      prompt.source = seeded_sample(with_default_sizes(encoder_ports), std::nullopt, seed, index);
    }
    prompt.tokens = {config.start_token.value_or(0)};
  }
  require_fits(prompt, config, steps);
  return prompt;
}

}  // namespace twinrun
