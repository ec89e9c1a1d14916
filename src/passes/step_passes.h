// Turns a step of two token models into single passes, in which they can be looked into like models without state.
#pragma once

#include "passes/check_run.h"
#include "passes/generation.h"

namespace twinrun {

struct TokenPair {
  TokenModel& reference;
  TokenModel& test;
  bool are_seeded = false;  // The prompts.

  // The encoder's pass, that of the step, and that of the step before, which wrote the cache that it reads.
  std::vector<SinglePass> passes_of_step(const GenerationBatch& batch, size_t step) const;
  // One pass over all tokens, and the last step, which together go through all of both models.
  std::vector<SinglePass> passes_through_all(const Generation& generation) const;

 private:
  std::vector<SinglePass> passes_of(const GenerationBatch& batch, size_t step, bool as_one_pass) const;
  SinglePass decoder_pass(const GenerationBatch& batch, size_t step, bool as_one_pass) const;
};

}  // namespace twinrun
