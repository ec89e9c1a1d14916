// Runs a token model over steps: freely, or on the tokens that another model chose.
#pragma once

#include "sequence/token_model.h"

namespace twinrun {

// For each step, as [1, ...], with the logits first.
using StepOutputs = std::vector<Tensors>;

// A prompt, and what the reference made of it.
struct Generation {
  Prompt prompt;
  std::vector<int64_t> tokens;  // The most likely token of each step, which the next step reads.
  StepOutputs outputs;
  bool is_one_pass = false;  // The outputs come from one pass over all tokens, and not from steps.

  // No step reads the last token.
  std::span<const int64_t> tokens_read() const { return std::span(tokens).first(tokens.size() - 1); }
};

// It goes on past an end token, since some faults show only late. It picks no token from `vocabulary` on.
Generation generate(TokenModel& model, Prompt prompt, size_t steps, int64_t vocabulary = INT64_MAX);

// Splits the outputs of one pass, [1, length, ...], into those of its last `steps` positions. Empty if it has fewer.
StepOutputs by_step(const Tensors& outputs, size_t steps);

// The steps of each generation, from one pass over all its tokens. Empty for a model that gives only the last.
std::vector<StepOutputs> in_one_pass(TokenModel& model, std::span<const Generation* const> generations);

// Prompts that run together.
struct GenerationBatch {
  std::vector<const Generation*> rows;
  size_t extra_padding = 0;
  bool with_positions = true;

  std::vector<Prompt> prompts() const;
  std::vector<int64_t> tokens_of(size_t step) const;
};

// The model reads the generations' tokens and keeps its own state. Gives the outputs by row, and then by step.
std::vector<std::vector<Tensors>> follow(TokenModel& model, const GenerationBatch& batch);

// The inputs with which both decoders make a step, counted from 0, from the reference's state. Where a cache cannot be
// handed over, they are those of one pass up to that step. `first` is where their tokens start.
struct StepFeed {
  Tensors inputs;
  size_t first = 0;
};
StepFeed feed_of_step(TokenModel& reference, TokenModel& test, const GenerationBatch& batch, size_t step,
                      bool as_one_pass);

}  // namespace twinrun
