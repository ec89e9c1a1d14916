// What turns the vectors of a text's tokens into its embedding: the modules that sentence-transformers puts after
// the network.
#pragma once

#include "core/json.h"
#include "evaluation/config/recipe.h"
#include "sequence/text_codec.h"

namespace twinrun {

class EmbeddingHead {
 public:
  using Module = std::function<std::vector<double>(std::vector<double>)>;

  // With `chosen`, the head is that pooling alone. Else it is what `folder` states, or with no folder the mean.
  EmbeddingHead(std::optional<Pooling> chosen, const std::optional<fs::path>& folder, TextCodec& codec);

  // From [tokens, size]. Throws if the head could not be read, which does no harm while every model pools by itself.
  Tensor embedding(const Tensor& vectors) const;
  // Cuts an embedding to the size that the model is used with.
  Tensor truncated(const Tensor& embedding) const;
  // What the model puts before each text.
  const std::string& prompt() const { return prompt_; }
  // As in "mean, Dense, Normalize".
  std::string steps() const;
  const std::vector<fs::path>& files() const { return files_; }

 private:
  Json read(const fs::path& file);
  void read_usage(const fs::path& file);
  void read_modules(const fs::path& folder, TextCodec& codec);

  std::vector<Pooling> poolings_ = {Pooling::mean};  // Their results are joined.
  std::vector<Module> modules_;
  std::vector<std::string> module_kinds_;
  std::string prompt_;
  size_t unpooled_tokens_ = 0;  // So many first ones are the prompt, if that is left out.
  size_t most_values_ = SIZE_MAX;
  std::vector<fs::path> files_;
  std::optional<Failure> failure_;
};

}  // namespace twinrun
