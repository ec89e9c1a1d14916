// Holds a token model against itself: its steps against one pass, and each prompt alone against a padded batch.
#pragma once

#include "checks/comparison_run.h"
#include "passes/token_pass.h"

namespace twinrun {

// The checks `one_pass` and `padded_batch`, as far as the run's plan has them. They watch the prompts go by.
class SelfChecks {
 public:
  // They use the test side of the run's most precise check.
  SelfChecks(ComparisonRun& run, TokenPass& pass);

  void add(std::vector<FollowedPrompt>& prompts);
  CheckOutcome outcome_of(CheckKind kind);

 private:
  // Returns whether every step passed.
  static bool add_steps(CheckRun& check, const FollowedPrompt& prompt, const std::vector<Tensors>& other);
  std::vector<Tensors> single_passes(std::vector<FollowedPrompt>& prompts);
  void check_one_pass(FollowedPrompt& prompt, const Tensors& whole);
  void check_batch(std::span<FollowedPrompt> prompts);
  void explain_one_pass(FollowedPrompt& prompt, const std::vector<Tensors>& at_once);
  void explain_batch(FollowedPrompt& prompt, const GenerationBatch& batch, size_t row);

  ComparisonRun& run_;
  TokenPass& pass_;
  const CheckRun& against_reference_;
  TokenModel& reference_;
  TokenModel& test_;
  CheckRun& one_pass_;
  CheckRun& batch_;
  // A check gets its outcome early where it cannot be made, or where it fails by the model's own design.
  std::map<CheckKind, CheckOutcome> early_;
  bool has_doubted_reference_ = false;
};

}  // namespace twinrun
