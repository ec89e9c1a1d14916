// The noise of each step of a sequence.
#pragma once

#include "passes/generation.h"
#include "verdict/perturber.h"

namespace twinrun {

// Runs a token model with imitated rounding. With the tokens known, one pass does all the arithmetic of all steps.
class TokenPerturber {
 public:
  // `subject` is the model to perturb: the reference, unless only the test model is quantized.
  TokenPerturber(TokenModel& reference, TokenModel& subject, const Settings& settings);

  // For each rounding and then each generation, the outputs of its steps. Those are empty if they cannot be had.
  std::vector<StepOutputs> run(std::span<const Generation* const> generations, std::span<const Rounding> roundings);
  // Whether a run costs a pass through weights on disk, which several may share.
  bool is_streamed() const;
  // Whether a run without noise is a pass of the reference itself.
  bool runs_plainly() const { return is_reference_ && !decoder_; }
  const Obstacle& obstacle() const { return obstacle_; }
  uint64_t seed() const { return seed_; }

 private:
  // There is one rounding for each feed.
  std::vector<Tensors> run_part(Runner& runner, std::optional<Perturber>& perturber, const std::vector<Tensors>& feeds,
                                const std::vector<Rounding>& roundings);

  TokenModel& subject_;
  bool is_reference_;
  std::optional<Perturber> encoder_;
  std::optional<Perturber> decoder_;
  Obstacle obstacle_;
  uint64_t seed_;
};

// The perturbed runs of some prompts. Each is made once, and serves every step and every check.
class PerturbedRuns {
 public:
  PerturbedRuns(TokenPerturber& perturber, std::vector<const Generation*> generations);

  // Makes these for all prompts at once. The first must be the run without noise, unless that has been made.
  void make(std::span<const Rounding> roundings);
  const StepOutputs& steps_with(size_t row, const Rounding& rounding);
  const TokenPerturber& perturber() const { return perturber_; }

 private:
  using Key = std::tuple<size_t, float, float, float>;

  static Key key_of(size_t row, const Rounding& rounding) {
    return {row, rounding.seed, rounding.unit, rounding.really};
  }
  void make(size_t first_row, size_t rows, std::span<const Rounding> roundings);

  TokenPerturber& perturber_;
  std::vector<const Generation*> generations_;
  std::map<Key, StepOutputs> runs_;
};

// The noise of one of those prompts.
class PromptNoise : public NoiseSource {
 public:
  PromptNoise(PerturbedRuns& runs, size_t row) : runs_(runs), row_(row) {}

  // The noise of a step, counted from 0. It is valid until the next call. With `listed`, it is that of those tokens'
  // log-probabilities.
  Noise at(size_t step, const Tensors& reference, Precision precision, std::span<const int64_t> listed = {});
  std::optional<Tensors> run(const Tensors& inputs, const Rounding& rounding) override;
  bool is_streamed() const override { return runs_.perturber().is_streamed(); }
  uint64_t seed() const override { return runs_.perturber().seed(); }
  const Obstacle& obstacle() const override { return runs_.perturber().obstacle(); }

 private:
  PerturbedRuns& runs_;
  size_t row_;
  size_t step_ = 0;
  std::vector<int64_t> listed_;
  Tensors no_inputs_;
};

}  // namespace twinrun
