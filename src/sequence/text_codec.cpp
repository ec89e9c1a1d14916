#include "sequence/text_codec.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "model/folder.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

Tensor bytes_of(const std::string& text) { return Tensor::copy_of(DType::uint8, {std::ssize(text)}, text.data()); }

// The worker reuses the memory of a reply once nothing refers to it.
Tensors owned(Tensors tensors) {
  for (NamedTensor& each : tensors) each.tensor = copy(each.tensor);
  return tensors;
}

}  // namespace

TextCodec::TextCodec(const std::string& source, const Settings& settings)
    : backend_(make_helper(Helper::text, settings.timeout_s)),
      session_(backend_->load(
          {.model = "text", .overrides = {{"source", source}, {"allow_code", settings.allow_code ? "on" : "off"}}})) {}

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

std::string TextCodec::plain_words(const std::string& text) {
  const Tensors reply = session_->run({{"words", bytes_of(text)}});
  const auto plain = at(reply, "text").values<char>();
  return {plain.begin(), plain.end()};
}

Tensors TextCodec::features(const fs::path& wav) { return owned(session_->run({{"sound", bytes_of(wav)}})); }

std::string TextCodec::decode(std::span<const int64_t> tokens, bool with_special) {
  const Tensor ids = Tensor::copy_of(DType::int64, {std::ssize(tokens)}, tokens.data());
  const Tensors reply = session_->run({{with_special ? "all_tokens" : "tokens", ids}});
  const auto text = at(reply, "text").values<char>();
  return {text.begin(), text.end()};
}

std::optional<std::string> find_tokenizer(const std::vector<fs::path>& models, const Settings& settings) {
  if (is_hub_folder(settings.tokenizer)) return fetch_hub_folder(settings.tokenizer, {}, settings);
  if (!settings.tokenizer.empty() && !fs::is_directory(settings.tokenizer))
    fail_input("--tokenizer is '{}'; it takes a folder, or hf://org/repo", settings.tokenizer);
  for (const fs::path& model : settings.tokenizer.empty() ? models : std::vector<fs::path>{settings.tokenizer}) {
    for (const char* name :
         {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "preprocessor_config.json"}) {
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
