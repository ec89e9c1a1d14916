// The noise: how far rounding alone moves each output, for one sample at one precision.
#pragma once

#include <map>
#include <memory>

#include "core/rounding.h"
#include "twinrun/error.h"
#include "verdict/error_profile.h"
#include "verdict/padding.h"

namespace twinrun {

// Why noise could not be measured.
struct Obstacle {
  std::string reason;  // Empty as long as nothing has gone wrong.
  // A worker has crashed or hung. The stated bound stands in for a model that cannot be perturbed, but not for that.
  std::optional<Failure> breakdown;

  void keep(const Error& error);
};

// What makes the perturbed runs of a Noise.
class NoiseSource {
 public:
  virtual ~NoiseSource() = default;
  // Gives nothing if the model cannot be perturbed, or if this run failed.
  virtual std::optional<Tensors> run(const Tensors& inputs, const Rounding& rounding) = 0;
  // Whether a run without noise gives exactly the reference's outputs, so that no such run is needed.
  virtual bool shares_baseline() const { return false; }
  // Whether the model's random operators are replaced by zeros. Its runs then say nothing about outputs that depend on
  // those operators.
  virtual bool mutes_randomness() const { return false; }
  // Whether a run takes so long that none is made which could not change a verdict.
  virtual bool is_streamed() const { return false; }
  virtual uint64_t seed() const = 0;
  virtual const Obstacle& obstacle() const = 0;
};

// The rounding of a Noise's run, counted from 0.
Rounding rounding_of_run(Precision precision, uint64_t seed, int run);

// An estimate of the noise that grows with each perturbed run. The runs are made only when a verdict needs them.
class Noise {
 public:
  // From figures that were measured before. An output that has none gets the stated bound for its type.
  explicit Noise(Precision precision, std::map<std::string, ErrorProfile> stored = {});
  // Measured by running the perturber on these inputs. Both must outlive this object.
  Noise(Precision precision, NoiseSource& perturber, const Tensors& inputs, Overflow overflow = Overflow::none);

  // Makes the next perturbed run ahead of time. It does not need the reference's outputs, so it can overlap that run.
  void prefetch();
  // Must be called before any function below. With `coarse`, large tensors get one band, which is several times faster.
  void set_reference(const Tensors& outputs, bool coarse = false);
  // Leaves the padded positions out of the runs that are added from now on.
  void ignore(Padding padding) { padding_ = std::move(padding); }

  // Adds one perturbed run to the estimate. Returns false if no more can be made.
  bool add_run();
  // Adds runs until there are that many, or no more can be made.
  void add_runs_up_to(int count);
  int runs() const { return runs_; }
  bool is_streamed() const { return perturber_ != nullptr && perturber_->is_streamed(); }

  // Whether this tensor gets one band only.
  bool is_coarse(const Tensor& reference) const;
  bool is_measured(const std::string& output) const { return profiles_.contains(output); }
  // The noise of an output. It is never less than the rounding of the output itself.
  ErrorProfile of(const std::string& output, const Tensor& reference) const;
  // The test side's error, in the same bands as of() gives.
  ErrorProfile error(const Tensor& reference, const Tensor& test) const;
  // How far the outputs move when the reference is really rounded so. Empty if that cannot be measured.
  Deviations plain_error(const Conversion& conversion);
  // For an object that makes no runs: what plain_error() gives.
  void store_plain_error(Deviations stored) { stored_plain_ = std::move(stored); }

  const std::map<std::string, ErrorProfile>& measured() const { return profiles_; }
  Precision precision() const { return precision_; }
  const Obstacle& obstacle() const { return obstacle_; }

 private:
  std::optional<Tensors> run(bool with_noise);
  std::optional<Tensors> run(const Rounding& rounding);
  // Calls `use` with each output's name, and its values in the reference, without noise and in that run.
  void for_each_moved(
      const Tensors& perturbed,
      const std::function<void(const std::string&, const Tensor&, const Tensor&, const Tensor&)>& use) const;

  Precision precision_;
  std::map<std::string, ErrorProfile> profiles_;
  NoiseSource* perturber_ = nullptr;
  const Tensors* inputs_ = nullptr;
  Overflow overflow_ = Overflow::none;
  Obstacle obstacle_;
  Tensors reference_;
  Deviations stored_plain_;
  Padding padding_;
  bool coarse_ = false;
  int runs_ = 0;
  std::optional<Tensors> baseline_;  // The perturbed model's outputs without noise, if they are not the reference's.
  std::optional<Tensors> fetched_;   // A run that prefetch() made, and that is not in the estimate yet.
};

}  // namespace twinrun
