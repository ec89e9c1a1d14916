// A model's own tokenizer and feature extractor, which run in a Python worker.
#pragma once

#include <span>

#include "core/file.h"
#include "core/json.h"
#include "execution/model_on_backend.h"

namespace twinrun {

// Used by one thread at a time.
class TextCodec {
 public:
  // `source` is what find_tokenizer gave. If one of the sides holds those files, its back end answers.
  TextCodec(const std::string& source, const Settings& settings, std::span<const ModelOnBackend> sides = {});

  // Gives input_ids, attention_mask and whatever else the tokenizer makes, each as int64[1, length]. Nothing is cut
  // off.
  Tensors encode(const std::string& text, const std::optional<std::string>& second = std::nullopt);
  // The same for a text or a pair, which the tokenizer cuts to `most_tokens` or to its own limit.
  Tensors encode_within(const std::vector<std::string>& texts, size_t most_tokens);
  // The same for a chat as PromptSource holds it, through the model's template. Its pictures give further inputs.
  Tensors encode_chat(const std::string& chat);
  // The text in lower case and without punctuation, as Unicode defines both.
  std::string plain_words(const std::string& text);
  // The model's inputs for a recording, which is mixed to one channel and brought to the model's sample rate.
  Tensors features(const fs::path& sound);
  // The same for a picture.
  Tensors pixels(const fs::path& picture);
  // What the folder's processor makes of a few made-up pictures or sounds.
  Tensors processed_probes();
  // The answer of the function of that name in python/twinrun/workers/shipped.py.
  Json ask(const std::string& question, const Json& argument);
  std::string decode(std::span<const int64_t> tokens, bool with_special = false);
  // The token of a language that is named by its code or in English, as in <|fr|> for "french".
  std::string language_token(const std::string& language);
  // The tensors in a small file that PyTorch has saved.
  Tensors weights(const fs::path& file);

 private:
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<Session> session_;
};

// Those files in a folder that a tokenizer or a feature extractor is read from.
std::vector<fs::path> tokenizer_files(const fs::path& folder);
// The tokenizer that the settings name, or else the one beside the first of these models that has one.
std::optional<std::string> find_tokenizer(const std::vector<fs::path>& models, const Settings& settings);
// The same, but throws if there is none.
std::string require_tokenizer(const std::vector<fs::path>& models, const Settings& settings);

}  // namespace twinrun
