#include "sequence/prompts.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/text.h"
#include "data/seeded.h"
#include "data/text_samples.h"
#include "formats/picture.h"

namespace twinrun {
namespace {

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

std::vector<PromptSource> picture_prompts(const fs::path& path) {
  std::vector<fs::path> files =
      fs::is_directory(path) ? std::vector<fs::path>(fs::directory_iterator(path), {}) : std::vector{path};
  const size_t others = std::erase_if(
      files, [](const fs::path& file) { return !is_picture(file) || file.filename().native().starts_with('.'); });
  std::ranges::sort(files, natural_less, [](const fs::path& file) -> std::string_view { return file.native(); });
  std::vector<PromptSource> prompts;
  for (size_t i = 0; i < files.size() && files.size() >= others; ++i)
    prompts.push_back({.name = files[i].filename(), .picture = fs::absolute(files[i])});
  return prompts;
}

std::vector<PromptSource> read_prompts(const fs::path& path) {
  if (!fs::exists(path)) fail_input("cannot read the prompts {}: there is no such file", path.string());
  std::vector<PromptSource> prompts = picture_prompts(path);
  if (!prompts.empty()) return prompts;
  for (const TextSample& sample : read_text_samples({.data = path, .of_prompts = true}).samples) {
    if (!sample.sound.empty()) {
      prompts.push_back({.name = sample.name, .sound = fs::absolute(sample.sound)});
    } else if (sample.texts.front().empty()) {
      fail_input("{} of {} has no text. Write one there, or take it out", sample.name, path.string());
    } else {
      prompts.push_back({.name = fmt::format("prompt {}", prompts.size() + 1), .text = sample.texts.front()});
    }
  }
  if (prompts.empty())
    fail_input("{} holds no prompt. Give a file with one line of text for each, or a folder of recordings",
               path.string());
  return prompts;
}

Tensors encode_prompt(const PromptSource& source, TextCodec& codec) {
  if (!source.picture.empty()) return codec.pixels(source.picture);
  return source.sound.empty() ? codec.encode(source.text) : codec.features(source.sound);
}

Prompt make_prompt(const PromptSource& source, TextCodec& codec, const ModelConfig& config, size_t steps) {
  if (source.text.empty() && !config.has_encoder)
    fail_input("{} is {}, and the model reads text", source.name, source.sound.empty() ? "a picture" : "sound");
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
