// Runs the reference's model with imitated rounding. It never runs on the test side.
#pragma once

#include "jobs/engine/side.h"

namespace twinrun {

// Used by one thread at a time. It loads its model when it is first run.
class Perturber {
 public:
  // The model is `subject`'s, which is the reference's own unless only the test model is quantized.
  Perturber(const Side& reference, const Side& subject, const Settings& settings);

  // Nothing if the model cannot be perturbed, or this run of it failed.
  std::optional<Tensors> run(const Tensors& inputs, const Rounding& rounding);
  // Loads now what a run at this precision needs.
  void open(Precision precision);
  // Frees the model until it is next run.
  void close() { runners_.clear(); }

  // Whether a run without noise would give just what the reference gives.
  bool shares_baseline() const { return shares_baseline_; }
  // If so, its runs say nothing about an output that the random numbers reach.
  bool mutes_randomness() const { return mutes_randomness_; }
  // Why it gives nothing, once that is known.
  const std::string& obstacle() const { return obstacle_; }
  uint64_t seed() const { return seed_; }

 private:
  Runner* runner_for(bool weights);

  std::optional<Side> side_;
  // By whether weights are perturbed: that copies them on every run, so it has a model of its own.
  std::map<bool, Runner> runners_;
  bool shares_baseline_ = false;
  bool mutes_randomness_ = false;
  bool has_run_ = false;
  std::string obstacle_;
  uint64_t seed_;
};

}  // namespace twinrun
