// Runs a model with imitated rounding errors, on the reference's back end. The test side's runtime is never used for
// this, because it must not influence its own tolerance.
#pragma once

#include "execution/runner.h"
#include "verdict/noise.h"

namespace twinrun {

// Used by one thread at a time. It loads its model when it is first run.
class Perturber : public NoiseSource {
 public:
  // `subject` has the model to perturb. That is the reference itself, unless only the test model is quantized.
  Perturber(const ModelOnBackend& reference, const ModelOnBackend& subject, const Settings& settings);

  // Gives nothing if the model cannot be perturbed, or if this run failed. obstacle() then says why.
  std::optional<Tensors> run(const Tensors& inputs, const Rounding& rounding) override;
  // The same for several inputs, which a streamed model takes in one pass.
  std::optional<std::vector<Tensors>> run_all(const std::vector<Tensors>& inputs, const Rounding& rounding);
  // Loads the model for this precision now, so that the load can overlap other work.
  void open(Precision precision);
  // Frees the model until it is next run.
  void close() { runners_.clear(); }

  bool shares_baseline() const override { return shares_baseline_; }
  bool mutes_randomness() const override { return mutes_randomness_; }
  bool is_streamed() const override;
  const Obstacle& obstacle() const override { return obstacle_; }
  uint64_t seed() const override { return seed_; }

 private:
  Runner* runner_for(bool weights);

  std::optional<ModelOnBackend> side_;
  // The key says whether the weights are perturbed too. That copies them on every run, so it is a separate model, used
  // only below fp32.
  std::map<bool, Runner> runners_;
  bool shares_baseline_ = false;
  bool mutes_randomness_ = false;
  bool has_run_ = false;
  Obstacle obstacle_;
  uint64_t seed_;
};

}  // namespace twinrun
