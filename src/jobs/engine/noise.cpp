#include "jobs/engine/noise.h"

#include <algorithm>

#include "core/arrays.h"
#include "jobs/engine/perturber.h"
#include "metrics/statistics.h"

namespace twinrun {
namespace {

Spread one_band(double squares, double peak) { return {.bands = {{INT32_MAX, std::sqrt(squares), peak}}}; }

Spread coarse_spread(const Tensor& from, const Tensor& to) {
  const Statistics found = statistics(from, to);
  return one_band(found.error_squares, found.max_abs_error);
}

// A quantized test model may name its outputs otherwise than the reference does.
const Tensor* counterpart(const Tensors& tensors, const Tensors& reference, size_t index) {
  const bool same_place = index < tensors.size() && tensors[index].name == reference[index].name;
  const Tensor* found = same_place ? &tensors[index].tensor : find(tensors, reference[index].name);
  if (found == nullptr && tensors.size() == reference.size()) found = &tensors[index].tensor;
  return found != nullptr && found->shape() == reference[index].tensor.shape() ? found : nullptr;
}

}  // namespace

Noise::Noise(Precision precision, std::map<std::string, Spread> stored)
    : precision_(precision), spreads_(std::move(stored)) {}

Noise::Noise(Precision precision, Perturber& perturber, const Tensors& inputs, Overflow overflow)
    : precision_(precision), perturber_(&perturber), inputs_(&inputs), overflow_(overflow) {}

std::optional<Tensors> Noise::draw(bool with_noise) {
  Rounding rounding = with_noise
                          ? make_rounding(precision_, perturber_->seed() * most_draws + static_cast<uint64_t>(draws_))
                          : Rounding{};
  rounding.overflow = static_cast<float>(overflow_);
  return perturber_->run(*inputs_, rounding);
}

void Noise::prefetch() {
  if (perturber_ == nullptr || fetched_) return;
  if (!baseline_ && !perturber_->shares_baseline()) baseline_ = draw(false);
  fetched_ = draw(true);
}

void Noise::set_reference(const Tensors& outputs, bool coarse) {
  reference_ = outputs;
  coarse_ = coarse;
}

bool Noise::is_coarse(const Tensor& reference) const { return coarse_ && reference.size() >= 4096; }

bool Noise::deepen() {
  if (perturber_ == nullptr || draws_ >= most_draws) return false;
  prefetch();
  const std::optional<Tensors> drawn = std::exchange(fetched_, std::nullopt);
  ++draws_;
  if (!drawn || (!baseline_ && !perturber_->shares_baseline())) return true;
  for (size_t i = 0; i < reference_.size(); ++i) {
    const auto& [name, reference] = reference_[i];
    const Tensor* from = baseline_ ? counterpart(*baseline_, reference_, i) : &reference;
    const Tensor* to = counterpart(*drawn, reference_, i);
    if (from == nullptr || to == nullptr || (perturber_->mutes_randomness() && !identical(*from, reference))) continue;
    widen(spreads_[name], is_coarse(reference) ? coarse_spread(*from, *to) : spread(reference, *from, *to));
  }
  if (perturber_->mutes_randomness() && spreads_.empty()) perturber_ = nullptr;
  return true;
}

Spread Noise::of(const std::string& output, const Tensor& reference) const {
  const Precision precision = std::max(precision_, precision_of(reference.dtype()));
  const auto found = spreads_.find(output);
  if (found == spreads_.end()) return type_spread(reference, precision);
  Spread noise = found->second;
  if (is_coarse(reference)) {
    const Statistics own = statistics(reference, reference);
    const double half = rounding_unit(precision) / 2;
    widen(noise, one_band(own.reference_squares * half * half, own.reference_peak() * half));
  } else {
    widen(noise, rounding_spread(reference, precision, 0.5));
  }
  return noise;
}

Spread Noise::error(const Tensor& reference, const Tensor& test) const {
  return is_coarse(reference) ? coarse_spread(reference, test) : spread(reference, reference, test);
}

}  // namespace twinrun
