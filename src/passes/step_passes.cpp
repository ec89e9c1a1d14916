#include "passes/step_passes.h"

#include <algorithm>

#include <fmt/format.h>

namespace twinrun {
namespace {

// The passes of the parts that make a decoder's embeddings. PyTorch is told by its inputs which part is meant.
std::vector<SinglePass> embedding_passes(const TokenModel& reference, const TokenModel& test, const Prompt& prompt) {
  const Embedder* ours = test.embedder();
  const Embedder* theirs = reference.embedder();
  if (ours == nullptr || (theirs == nullptr && !reference.is_pytorch())) return {};
  const Tensor ids = Tensor::copy_of(DType::int64, {1, std::ssize(prompt.tokens)}, prompt.tokens.data());
  std::vector<SinglePass> passes = {{theirs != nullptr ? &theirs->table() : &reference.decoder(), &ours->table(),
                                     one_sample({"the tokens' embeddings", {{"ids_to_embed", ids}}})}};
  if (!prompt.pictures.empty())
    passes.push_back({theirs != nullptr ? theirs->vision_encoder() : &reference.decoder(), ours->vision_encoder(),
                      one_sample({"the vision encoder's pass", prompt.pictures})});
  return passes;
}

}  // namespace

SinglePass TokenPair::decoder_pass(const GenerationBatch& batch, size_t step, bool as_one_pass) const {
  StepFeed feed = feed_of_step(reference, test, batch, step, as_one_pass);
  const std::string name = as_one_pass ? batch.rows.front()->prompt.name : fmt::format("step {}", step + 1);
  return {&reference.decoder(feed.first), &test.decoder(feed.first), one_sample({name, std::move(feed.inputs)})};
}

std::vector<SinglePass> TokenPair::passes_of(const GenerationBatch& batch, size_t step, bool as_one_pass) const {
  std::vector<SinglePass> passes;
  // One call of a model with fixed sizes has other inputs and outputs than the reference's.
  if (test.fixed_sizes().any() || reference.fixed_sizes().any()) return passes;
  if (test.decoder().side().backend->capabilities().is_served) return passes;
  // A side whose cache cannot be given can still be looked into while that is empty.
  if (test.has_cache() && !reference.can_hand_cache_to(test) && !as_one_pass && step > 0) return passes;
  if (test.is_pytorch() && !as_one_pass) return passes;
  if (reference.encoder() != nullptr && test.encoder() != nullptr) {
    const TokenBatch tokens(batch.prompts(), reference.config().pad_token, batch.extra_padding);
    passes.push_back(
        {reference.encoder(), test.encoder(), one_sample({"the encoder's pass", test.encoder_feed(tokens)})});
  }
  std::ranges::move(embedding_passes(reference, test, batch.rows.front()->prompt), std::back_inserter(passes));
  passes.push_back(decoder_pass(batch, step, as_one_pass));
  if (!as_one_pass && step > 0) passes.push_back(decoder_pass(batch, step - 1, false));
  for (SinglePass& pass : passes) pass.samples.seeded = are_seeded;
  return passes;
}

std::vector<SinglePass> TokenPair::passes_of_step(const GenerationBatch& batch, size_t step) const {
  return passes_of(batch, step, false);
}

std::vector<SinglePass> TokenPair::passes_through_all(const Generation& generation) const {
  const GenerationBatch batch{.rows = {&generation}};
  const size_t last = generation.tokens.size() - 1;
  std::vector<SinglePass> passes = passes_of(batch, last, true);
  // What reads the cache, which may be a file or a branch of its own, is idle in one pass.
  if (last > 0 && test.has_cache() && reference.can_hand_cache_to(test) && !test.is_pytorch())
    passes.emplace_back(decoder_pass(batch, last, false)).samples.seeded = are_seeded;
  return passes;
}

}  // namespace twinrun
