// A loaded model that continues tokens: a decoder with or without a cache, a stateful IR, or an encoder-decoder.
#pragma once

#include "sequence/embedder.h"
#include "sequence/token_ports.h"

namespace twinrun {

// The side as a Runner must load it for a TokenModel.
ModelOnBackend for_tokens(const ModelOnBackend& side);

// A side that declares no inputs, such as a program or a callable, is given all tokens so far in each step.
//
// The outputs that these functions give are [batch, length, ...], without the cache, and the logits come first under
// the name "logits". A step gives only the last position.
class TokenModel {
 public:
  // Loads the model's other files, if it has any, on the same back end. `encoder` replaces the one beside it.
  explicit TokenModel(std::shared_ptr<Runner> decoder, std::vector<StateLink> stated = {},
                      std::shared_ptr<Runner> encoder = nullptr);

  // Forgets all state, and runs the prompts. Without `with_positions`, a PyTorch model is given no position_ids.
  Tensors start(const std::vector<Prompt>& prompts, size_t extra_padding = 0, bool with_positions = true);
  // Goes on with one more token for each prompt.
  Tensors next(const std::vector<int64_t>& tokens);
  // The prompt and `more` tokens at once, with nothing in the cache. It ends the steps that were under way.
  Tensors one_pass(const Prompt& prompt, std::span<const int64_t> more);

  // The parts of one_pass, for callers that run the encoder and the decoder themselves.
  TokenBatch batch_of(const Prompt& prompt, std::span<const int64_t> more) const;
  Tensors encoder_feed(const TokenBatch& batch) const;
  // `carried` has the encoder's output and the cache, under the names of the inputs that take them.
  Tensors decoder_feed(const TokenBatch& batch, size_t first, const Tensors& carried) const;
  // What the decoder takes from the encoder. Empty for a model without one.
  Tensors encode(const TokenBatch& batch);
  // The inputs of one pass of which only the logits of the last positions are wanted. A model may give more.
  Tensors feed_for_last(size_t positions, const TokenBatch& batch, Tensors carried) const;
  Tensors without_cache(Tensors outputs) const;
  // Runs one step with the cache outside the worker, and puts the new cache into `carried`.
  void advance(const TokenBatch& batch, size_t first, Tensors& carried);

  // The one that runs a pass whose tokens start at `first`.
  Runner& decoder(size_t first = 0) const { return first > 0 && later_decoder_ ? *later_decoder_ : *decoder_; }
  // Null if there is none. In PyTorch it is the decoder's runner.
  Runner* encoder() const { return encoder_.get(); }
  // Null unless the decoder takes embeddings from files beside it.
  const Embedder* embedder() const { return embedder_ ? &*embedder_ : nullptr; }
  // Those of all its files.
  std::vector<const Runner*> parts() const;
  // The inputs of the encoder, or the hidden states that stand in for it if its file is missing.
  std::vector<Port> source_ports() const;
  const ModelConfig& config() const { return config_; }
  bool takes(const std::string& input) const;
  bool is_pytorch() const { return is_pytorch_; }
  bool has_cache() const { return has_cache_; }
  // Padding after a prompt would pass through a convolution's or a recurrent state, which no mask takes back.
  bool cannot_be_padded() const;
  const FixedSizes& fixed_sizes() const { return fixed_; }
  // Whether its cache can be given to the other model. A stateful IR hides it. One of fixed length, or a recurrent
  // state, is laid out as only the same kind of export has it.
  bool can_hand_cache_to(const TokenModel& other) const;

 private:
  std::vector<StateLink> links_of(const Runner& from, const Runner& to) const;
  void load_parts();
  Tensors step(size_t first);

  std::shared_ptr<Runner> decoder_;
  std::shared_ptr<Runner> later_decoder_;
  std::shared_ptr<Runner> encoder_;
  std::optional<Embedder> embedder_;
  FixedSizes fixed_;
  std::vector<StateLink> stated_;
  std::vector<StateLink> links_;        // Those of the decoder that runs the later steps.
  std::vector<StateLink> first_links_;  // From the first step's decoder to that one.
  ModelConfig config_;
  bool is_pytorch_;
  bool holds_state_;
  bool has_cache_;
  bool with_positions_ = true;
  TokenBatch batch_;
  Tensors carried_;  // What the next step must still be given. The worker holds the rest.
  bool is_under_way_ = false;
};

}  // namespace twinrun
