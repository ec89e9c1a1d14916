// Holds a token model against itself: its steps against one pass, and each prompt alone against a padded batch.
#pragma once

#include "comparison/step_check.h"
#include "sequence/generation.h"
#include "sequence/step_noise.h"

namespace twinrun {

// One prompt, after the test side has followed the reference through it.
struct FollowedPrompt {
  size_t index = 0;
  const Generation* generation = nullptr;
  std::vector<Tensors> outputs;  // The test side's, for each step.
  std::unique_ptr<PromptNoise> noise;
  bool matches = true;
};

// The outputs without the part of the logits' error that changes no probability.
Tensors levelled(const Tensors& reference, Tensors test);
// Stands for the inputs of a step: it differs from one prompt and one step to the next.
Tensors step_inputs(const FollowedPrompt& prompt, size_t step);

class SelfChecks {
 public:
  // `rule` is the one that the test side is held to against the reference.
  SelfChecks(ComparisonRun& run, TokenModel& reference, TokenModel& test, const MatchRule& rule);

  void check_one_pass(FollowedPrompt& prompt);
  // Gives the batch if it is the first one that fails.
  std::optional<GenerationBatch> check_batch(std::vector<FollowedPrompt>& prompts);
  std::vector<const StepCheck*> checks() const;
  const StepCheck& batch_check() const { return batch_; }

 private:
  bool add(StepCheck& check, FollowedPrompt& prompt, const std::vector<Tensors>& other);
  void explain_one_pass(FollowedPrompt& prompt, const std::vector<Tensors>& in_one_pass);
  void explain_batch(FollowedPrompt& prompt, const GenerationBatch& batch, size_t row);

  ComparisonRun& run_;
  TokenModel& reference_;
  TokenModel& test_;
  MatchRule against_reference_;
  StepCheck one_pass_;
  StepCheck batch_;
  // A check is dropped where it cannot be made, or where it fails by the model's own design.
  bool keeps_one_pass_;
  bool keeps_batch_;
  bool has_doubted_reference_ = false;
};

}  // namespace twinrun
