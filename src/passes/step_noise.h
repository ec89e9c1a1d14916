// The noise of each step of a sequence.
#pragma once

#include "sequence/token_model.h"
#include "verdict/perturber.h"

namespace twinrun {

// Runs a token model with imitated rounding. With the tokens known, one pass does all the arithmetic of all steps.
class TokenPerturber {
 public:
  // `subject` is the model to perturb: the reference, unless only the test model is quantized.
  TokenPerturber(TokenModel& reference, TokenModel& subject, const Settings& settings);

  // The outputs of each step, if the prompt is continued with `tokens`. Empty if they cannot be had.
  std::vector<Tensors> run(const Prompt& prompt, std::span<const int64_t> tokens, const Rounding& rounding);
  const Obstacle& obstacle() const { return obstacle_; }
  uint64_t seed() const { return seed_; }

 private:
  Tensors run_part(Runner& runner, std::optional<Perturber>& perturber, const Tensors& feed, const Rounding& rounding);

  TokenModel& subject_;
  std::optional<Perturber> encoder_;
  std::optional<Perturber> decoder_;
  Obstacle obstacle_;
  uint64_t seed_;
};

// Splits the outputs of one pass, [1, length, ...], into those of its last `steps` positions. Empty if it has fewer.
std::vector<Tensors> by_step(const Tensors& outputs, size_t steps);

// The perturbed runs of one prompt. Each is made once, and serves every step and every check.
class PromptNoise : public NoiseSource {
 public:
  PromptNoise(TokenPerturber& perturber, const Prompt& prompt, const std::vector<int64_t>& tokens)
      : perturber_(perturber), prompt_(prompt), tokens_(tokens) {}

  // The noise of a step, counted from 0. It is valid until the next call. With `listed`, it is that of those tokens'
  // log-probabilities.
  Noise at(size_t step, const Tensors& reference, Precision precision, std::span<const int64_t> listed = {});
  std::optional<Tensors> run(const Tensors& inputs, const Rounding& rounding) override;
  uint64_t seed() const override { return perturber_.seed(); }
  const Obstacle& obstacle() const override { return perturber_.obstacle(); }

 private:
  const std::vector<Tensors>& steps_with(const Rounding& rounding);

  TokenPerturber& perturber_;
  const Prompt& prompt_;
  const std::vector<int64_t>& tokens_;
  size_t step_ = 0;
  std::vector<int64_t> listed_;
  Tensors no_inputs_;
  std::map<std::tuple<float, float, float>, std::vector<Tensors>> runs_;
};

}  // namespace twinrun
