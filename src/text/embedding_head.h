// What turns the vectors of a text's tokens into its embedding: the modules that sentence-transformers puts after
// the network.
#pragma once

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
  const std::vector<fs::path>& files() const { return files_; }

 private:
  void read_modules(const fs::path& folder, TextCodec& codec);

  std::vector<Pooling> poolings_ = {Pooling::mean};  // Their results are joined.
  std::vector<Module> modules_;
  std::vector<fs::path> files_;
  std::optional<Failure> failure_;
};

}  // namespace twinrun
