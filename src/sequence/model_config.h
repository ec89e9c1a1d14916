// What a model's config.json says about its tokens.
#pragma once

#include "execution/runner.h"

namespace twinrun {

struct ModelConfig {
  std::optional<int64_t> vocabulary;
  std::optional<int64_t> context;      // The most tokens that the decoder, or a model without one, has positions for.
  std::optional<int64_t> start_token;  // What the decoder of an encoder-decoder reads first.
  std::optional<int64_t> image_token;  // What holds the places of a picture in a decoder's prompt.
  int64_t pad_token = 0;
  std::vector<int64_t> end_tokens;
  std::optional<int64_t> head_size;  // Of a cache whose ports leave it open.
  bool pads_right = false;           // Its runtime puts the padding after a prompt.
  bool has_encoder = false;
  bool generates = false;
  bool names_its_class = false;  // It is one of transformers' own, whose name then shows whether it generates.
  std::string json = "{}";       // The whole file.
};

// From genai_config.json or config.json, or the defaults if neither lies beside the model.
ModelConfig read_model_config(const fs::path& model);
// The same, but a PyTorch model is asked itself, since a live one has no file.
ModelConfig model_config(const Runner& runner);

}  // namespace twinrun
