// Lets one pass of a large reference stand for its steps. A step reads all the weights for one token, and one pass
// reads them once for all.
#pragma once

#include "passes/generation.h"

namespace twinrun {

// Not every model gives the same both ways. So the pass is held to shorter ones, which a RoPE that follows the length
// changes, and to its last two steps, made through the cache.
class OnePassSteps {
 public:
  explicit OnePassSteps(TokenModel& reference) : reference_(reference) {}

  // Gives each generation the reference's outputs: those of its pass, or else those of real steps.
  void add_outputs(std::span<Generation* const> generations, const std::vector<StepOutputs>& passes);
  // Whether the reference picks the draft's tokens too. The draft then has its outputs.
  bool confirm(Generation& draft);
  // Whether a pass has stood in, and the reference gives other logits at that step when it goes token by token.
  bool steps_otherwise(Generation generation, size_t step);
  bool has_stood_in() const { return has_stood_in_; }

 private:
  // Sets `is_one_pass` for each generation whose outputs may stay.
  void hold_to_steps(std::span<Generation* const> generations);
  bool cache_agrees(const Generation& generation);

  TokenModel& reference_;
  size_t longest_tried_ = 0;
  bool has_other_cache_ = false;
  bool has_stood_in_ = false;
};

}  // namespace twinrun
