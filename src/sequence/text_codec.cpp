#include "sequence/text_codec.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "execution/held_files.h"
#include "model/folder.h"
#include "model/whole.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

constexpr std::array main_tokenizer_files = {"tokenizer.json", "tokenizer.model", "spiece.model",
                                             "vocab.json",     "vocab.txt",       "preprocessor_config.json"};

Tensor bytes_of(const std::string& text) { return Tensor::copy_of(DType::uint8, {std::ssize(text)}, text.data()); }

std::string text_in(const Tensors& reply) {
  const auto text = at(reply, "text").values<char>();
  return {text.begin(), text.end()};
}

// The worker reuses the memory of a reply once nothing refers to it.
Tensors owned(Tensors tensors) {
  for (NamedTensor& each : tensors) each.tensor = copy(each.tensor);
  return tensors;
}

}  // namespace

TextCodec::TextCodec(const std::string& source, const Settings& settings, std::span<const ModelOnBackend> sides) {
  for (const ModelOnBackend& side : sides) {
    if (!side.held || fs::absolute(side.place()) != source) continue;
    session_ = load_held_files(side);
    return;
  }
  backend_ = make_helper(Helper::text, settings.timeout_s);
  session_ = backend_->load(
      {.model = "text", .overrides = {{"source", source}, {"allow_code", settings.allow_code ? "on" : "off"}}});
  std::ranges::for_each(tokenizer_files(source), refuse_lfs_pointer);
}

Tensors TextCodec::encode(const std::string& text, const std::optional<std::string>& second) {
  Tensors texts = {{"text", bytes_of(text)}};
  if (second) texts.push_back({"second", bytes_of(*second)});
  return owned(session_->run(texts));
}

Tensors TextCodec::encode_within(const std::vector<std::string>& texts, size_t most_tokens) {
  const auto most = static_cast<int64_t>(std::min<size_t>(most_tokens, INT32_MAX));
  Tensors question = {{"most_tokens", Tensor::copy_of(DType::int64, {1}, &most)}};
  for (const std::string& text : texts) question.push_back({question.size() == 1 ? "text" : "second", bytes_of(text)});
  return owned(session_->run(question));
}

Tensors TextCodec::encode_chat(const std::string& chat) { return owned(session_->run({{"chat", bytes_of(chat)}})); }

std::string TextCodec::plain_words(const std::string& text) {
  return text_in(session_->run({{"words", bytes_of(text)}}));
}

Tensors TextCodec::features(const fs::path& sound) { return owned(session_->run({{"sound", bytes_of(sound)}})); }

Tensors TextCodec::pixels(const fs::path& picture) { return owned(session_->run({{"picture", bytes_of(picture)}})); }

Tensors TextCodec::processed_probes() { return owned(session_->run({{"probes", bytes_of("all")}})); }

Json TextCodec::ask(const std::string& question, const Json& argument) {
  const std::string asked = dump_json(Json::array({question, argument}));
  return parse_json(text_in(session_->run({{"ask", bytes_of(asked)}})), "the tokenizer's answer");
}

std::string TextCodec::language_token(const std::string& language) {
  return text_in(session_->run({{"language", bytes_of(language)}}));
}

Tensors TextCodec::weights(const fs::path& file) {
  return owned(session_->run({{"weights", bytes_of(fs::absolute(file))}}));
}

std::string TextCodec::decode(std::span<const int64_t> tokens, bool with_special) {
  const Tensor ids = Tensor::copy_of(DType::int64, {std::ssize(tokens)}, tokens.data());
  return text_in(session_->run({{with_special ? "all_tokens" : "tokens", ids}}));
}

std::vector<fs::path> tokenizer_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name : main_tokenizer_files) files.push_back(folder / name);
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"})
    files.push_back(folder / name);
  std::erase_if(files, [](const fs::path& file) { return !fs::is_regular_file(file); });
  return files;
}

std::optional<std::string> find_tokenizer(const std::vector<fs::path>& models, const Settings& settings) {
  if (is_hub_folder(settings.tokenizer)) return fetch_hub_folder(settings.tokenizer, {}, settings);
  if (!settings.tokenizer.empty() && !fs::is_directory(settings.tokenizer))
    fail_input("--tokenizer is '{}'; it takes a folder, or hf://org/repo", settings.tokenizer);
  for (const fs::path& model : settings.tokenizer.empty() ? models : std::vector<fs::path>{settings.tokenizer}) {
    for (const char* name : main_tokenizer_files) {
      if (const auto folder = folder_with(model, name)) return fs::absolute(*folder);
    }
  }
  return std::nullopt;
}

std::string require_tokenizer(const std::vector<fs::path>& models, const Settings& settings) {
  if (const auto found = find_tokenizer(models, settings)) return *found;
  fail_input(
      "text and sound need the model's tokenizer, and {} has none. Save it there with save_pretrained, or name it "
      "with --tokenizer",
      settings.tokenizer.empty() ? models.front().string() : settings.tokenizer);
}

}  // namespace twinrun
