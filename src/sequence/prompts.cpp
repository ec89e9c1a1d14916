#include "sequence/prompts.h"

#include <algorithm>

#include <nlohmann/json.hpp>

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

std::string chat_in(const HeadedTable& table, const Row& row, size_t column, const fs::path& path) {
  const std::string place = fmt::format("{}:{}", path.string(), row.line);
  const Json messages = Json::parse(HeadedTable::cell(row, column), nullptr, false);
  const auto is_message = [](const Json& each) { return each.is_object() && each.value("role", Json()).is_string(); };
  if (!messages.is_array() || messages.empty() || !std::ranges::all_of(messages, is_message))
    fail_input(R"({} has no list of messages. Write each chat on one line, as {{"messages": [{{"role": "user", )"
               R"("content": "Hello"}}]}})",
               place);
  const auto tools = table.column("tools");
  const std::string listed = tools ? HeadedTable::cell(row, *tools) : "";
  return dump_json({{"messages", messages},
                    {"tools", listed.empty() ? Json() : parse_json(listed, place)},
                    {"folder", fs::absolute(path).parent_path().string()}});
}

// Empty unless the file is JSON with `messages`. A line without them may have a plain text.
std::vector<PromptSource> chat_prompts(const fs::path& path) {
  if (fs::is_directory(path) || !extension_of(path).starts_with(".json")) return {};
  const auto table = read_headed_table(path, {{"messages", "text", "prompt"}});
  const auto column = table ? table->column("messages") : std::nullopt;
  if (!table || !column) return {};
  const auto plain = table->column_among({"text", "prompt"});
  std::vector<PromptSource> prompts;
  for (const Row& row : table->rows) {
    PromptSource& prompt = prompts.emplace_back(fmt::format("prompt {}", prompts.size() + 1));
    if (plain && HeadedTable::cell(row, *column).empty()) prompt.text = HeadedTable::cell(row, *plain);
    if (prompt.text.empty()) prompt.chat = chat_in(*table, row, *column, path);
  }
  return prompts;
}

PromptSource asking_about(const PromptSource& picture) {
  const Json content = {{{"type", "image"}, {"path", picture.picture.string()}},
                        {{"type", "text"}, {"text", "Describe the picture."}}};
  const Json messages = Json::array({{{"role", "user"}, {"content", content}}});
  return {.name = picture.name, .chat = dump_json({{"messages", messages}, {"tools", nullptr}, {"folder", ""}})};
}

void keep_pictures(Prompt& prompt) {
  for (const auto& [name, tensor] : find(prompt.source, "pixel_values") != nullptr ? prompt.source : Tensors()) {
    if (name.ends_with("token_type_ids")) {
      prompt.types.assign(tensor.values<int64_t>().begin(), tensor.values<int64_t>().end());
    } else if (name != "input_ids" && name != "attention_mask") {
      prompt.pictures.push_back({name, tensor});
    }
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
  if (prompts.empty()) prompts = chat_prompts(path);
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
  if (!source.chat.empty()) return codec.encode_chat(source.chat);
  if (!source.picture.empty()) return codec.pixels(source.picture);
  return source.sound.empty() ? codec.encode(source.text) : codec.features(source.sound);
}

void require_readable(const PromptSource& source, const ModelConfig& config) {
  if (config.has_encoder || (source.sound.empty() && (source.picture.empty() || config.image_token))) return;
  fail_input("{} is {}, and the model reads text", source.name, source.sound.empty() ? "a picture" : "sound");
}

Prompt make_prompt(const PromptSource& source, TextCodec& codec, const ModelConfig& config, size_t steps) {
  require_readable(source, config);
  if (!source.picture.empty() && !config.has_encoder) return make_prompt(asking_about(source), codec, config, steps);
  Prompt prompt{.name = source.name, .source = encode_prompt(source, codec)};
  if (const Tensor* ids = find(prompt.source, "input_ids")) {
    prompt.tokens.assign(ids->values<int64_t>().begin(), ids->values<int64_t>().end());
    require_known(prompt.tokens, prompt.name, config);
  }
  if (config.has_encoder) {
    require_fits(prompt, config, 1);
    prompt.tokens = {config.start_token.value_or(0)};
  } else {
    keep_pictures(prompt);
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
  if (config.image_token) std::ranges::replace(tokens, *config.image_token, config.pad_token);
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
