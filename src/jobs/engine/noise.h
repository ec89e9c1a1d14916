// How far rounding alone moves each output, for one sample at one precision.
#pragma once

#include <map>
#include <memory>

#include "core/rounding.h"
#include "metrics/spread.h"

namespace twinrun {

class Perturber;

// The estimate is the widest of up to this many perturbed runs. It only grows with each, so stopping early on a match
// gives the verdict that all of them would.
inline constexpr int most_draws = 10;

class Noise {
 public:
  // From stored figures. An output without any gets the stated bound for its type.
  explicit Noise(Precision precision, std::map<std::string, Spread> stored = {});
  // Measured, as it is needed. `inputs` and the perturber must outlive it.
  Noise(Precision precision, Perturber& perturber, const Tensors& inputs, Overflow overflow = Overflow::none);

  // Makes the first perturbed run; it needs no reference yet, so it can overlap the other runs.
  void prefetch();
  // Before anything below. With `coarse`, large tensors get one band, which is several times faster.
  void set_reference(const Tensors& outputs, bool coarse = false);

  // One more perturbed run. False if there can be no more.
  bool deepen();
  int draws() const { return draws_; }

  bool is_coarse(const Tensor& reference) const;
  bool is_measured(const std::string& output) const { return spreads_.contains(output); }
  // Never less than half a rounding of the output itself.
  Spread of(const std::string& output, const Tensor& reference) const;
  // The error, in the bands that of() uses.
  Spread error(const Tensor& reference, const Tensor& test) const;
  const std::map<std::string, Spread>& measured() const { return spreads_; }
  Precision precision() const { return precision_; }

 private:
  std::optional<Tensors> draw(bool with_noise);

  Precision precision_;
  std::map<std::string, Spread> spreads_;
  Perturber* perturber_ = nullptr;
  const Tensors* inputs_ = nullptr;
  Overflow overflow_ = Overflow::none;
  Tensors reference_;
  bool coarse_ = false;
  int draws_ = 0;
  std::optional<Tensors> baseline_;
  std::optional<Tensors> fetched_;
};

}  // namespace twinrun
