// The prompts of a comparison, and the tokenizer that they need.
#pragma once

#include <future>

#include "passes/sides.h"
#include "sequence/prompts.h"

namespace twinrun {

class PromptInputs {
 public:
  // Reads the prompts, so that a bad file is reported at once, and loads the tokenizer while the models load.
  PromptInputs(const Sides& sides, const CompareOptions& options);

  // Seeded if the user gave none. `reference` may know where its tokenizer is.
  std::vector<Prompt> prompts(const Runner& reference, const ModelConfig& config, const std::vector<Port>& source_ports,
                              size_t steps);
  // The prompts as a result counts them.
  Samples listed(const std::vector<Prompt>& prompts) const;
  // For a model that generates nothing: each prompt is one sample.
  std::vector<Tensors> samples();
  // Empty if there is no tokenizer.
  std::string text_of(std::span<const int64_t> tokens);
  // Null unless the tokenizer is that folder's, and was needed for the prompts.
  TextCodec* codec_of(const fs::path& folder);

 private:
  TextCodec& codec();

  const CompareOptions& options_;
  std::vector<ModelOnBackend> sides_;
  std::vector<fs::path> models_;
  bool takes_types_ = false;  // A side takes token_type_ids, which some tokenizers leave out.
  std::vector<PromptSource> sources_;
  fs::path source_;
  std::optional<TextCodec> codec_;
  std::future<void> loading_;
};

}  // namespace twinrun
