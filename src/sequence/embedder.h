// Makes what a decoder that reads pictures takes in place of tokens.
#pragma once

#include "sequence/token_batch.h"

namespace twinrun {

// The parts that lie beside such a decoder: the table of the tokens' embeddings, and the encoder of pictures.
class Embedder {
 public:
  explicit Embedder(const ModelOnBackend& decoder);

  // The embeddings of the tokens, with the pictures' features in the places of `image_token`.
  Tensor embeddings(const Tensor& ids, const Tensors& pictures, std::optional<int64_t> image_token) const;
  Runner& table() const { return *table_; }
  // Null if its file is missing.
  Runner* vision_encoder() const { return vision_.get(); }

 private:
  Tensor features_of(const Tensors& pictures) const;

  std::shared_ptr<Runner> table_;
  std::shared_ptr<Runner> vision_;
};

}  // namespace twinrun
