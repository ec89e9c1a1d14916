// The prompts that a model continues: read from the user's file, or made from a seed.
#pragma once

#include "sequence/model_config.h"
#include "sequence/text_codec.h"

namespace twinrun {

struct PromptSource {
  std::string name;  // As in "prompt 3", or the name of a recording.
  std::string text;
  fs::path sound;  // If one of these is set, there is no text.
  fs::path picture;
  std::string chat;  // As JSON, with `messages`, `tools`, and the `folder` from which the paths of its pictures start.
};

// Empty unless the path is a picture, or a folder of which most files are.
std::vector<PromptSource> picture_prompts(const fs::path& path);
// Reads pictures, chats, or what eval takes as texts or recordings. Throws if there is no prompt.
std::vector<PromptSource> read_prompts(const fs::path& path);

struct Prompt {
  std::string name;
  std::vector<int64_t> tokens;  // What the decoder reads in its first step.
  Tensors source;               // The inputs of an encoder, as a batch of one. Empty if the model has none.
  // For a decoder that reads pictures: what its processor made of them, and which tokens it marks as theirs.
  Tensors pictures;
  std::vector<int64_t> types;
};

// What the tokenizer or the feature extractor makes of it.
Tensors encode_prompt(const PromptSource& source, TextCodec& codec);
// Throws if the model does not read that kind of prompt.
void require_readable(const PromptSource& source, const ModelConfig& config);
// Throws if the prompt and that many further steps do not fit the model.
Prompt make_prompt(const PromptSource& source, TextCodec& codec, const ModelConfig& config, size_t steps);

// Prompts of different lengths. `encoder_ports` is empty for a model without an encoder.
Prompt seeded_prompt(const ModelConfig& config, const std::vector<Port>& encoder_ports, size_t steps, uint64_t seed,
                     size_t index);

}  // namespace twinrun
