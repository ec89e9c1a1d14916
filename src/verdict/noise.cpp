#include "verdict/noise.h"

#include <algorithm>

#include "core/arrays.h"
#include "metrics/statistics.h"
#include "verdict/parts.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

ErrorProfile one_band(double squares, double peak) { return {.bands = {{INT32_MAX, std::sqrt(squares), peak}}}; }

ErrorProfile coarse_profile(const Tensor& from, const Tensor& to) {
  const Statistics found = statistics(from, to);
  return one_band(found.error_squares, found.max_abs_error);
}

// The perturbed runs round what each layer reads, and a converter may round the output too. That excuses no more in a
// part of small values than a step of their own range would.
ErrorProfile int8_rounding_of(const Tensor& output) {
  const auto band = [](int level, double most, size_t count) {
    return Band{level, most * std::sqrt(static_cast<double>(count) / 3), most};
  };
  const Parts parts(output);
  const double smallest = parts.sizes().back().peak;
  ErrorProfile profile{
      .bands = {band(INT32_MAX, parts.sizes().front().peak * policy::stated_int8_rounding / 2, output.size())}};
  if (parts.sizes().size() > 1)
    profile.bands.insert(profile.bands.begin(), band(level_of_magnitude(smallest),
                                                     smallest * policy::stated_int8_rounding, parts.counts().back()));
  return profile;
}

// The perturbed output that belongs to one of the reference's. If the test model is the one that is perturbed, its
// outputs may have other names, and are then taken by position.
const Tensor* counterpart(const Tensors& tensors, const Tensors& reference, size_t index) {
  const bool same_place = index < tensors.size() && tensors[index].name == reference[index].name;
  const Tensor* found = same_place ? &tensors[index].tensor : find(tensors, reference[index].name);
  if (found == nullptr && tensors.size() == reference.size()) found = &tensors[index].tensor;
  return found != nullptr && found->shape() == reference[index].tensor.shape() ? found : nullptr;
}

}  // namespace

void Obstacle::keep(const Error& error) {
  reason = error.what();
  if (const std::string& how = error.failure().how; breakdown || (how != "crash" && how != "timeout")) return;
  breakdown = error.failure();
  breakdown->message += ", in a run that measures the noise. A tolerance such as --atol needs no such run";
}

Rounding rounding_of_run(Precision precision, uint64_t seed, int run) {
  return make_rounding(precision, seed * policy::most_noise_runs + static_cast<uint64_t>(run));
}

Noise::Noise(Precision precision, std::map<std::string, ErrorProfile> stored)
    : precision_(precision), profiles_(std::move(stored)) {}

Noise::Noise(Precision precision, NoiseSource& perturber, const Tensors& inputs, Overflow overflow)
    : precision_(precision), perturber_(&perturber), inputs_(&inputs), overflow_(overflow) {}

std::optional<Tensors> Noise::run(bool with_noise) {
  Rounding rounding = with_noise ? rounding_of_run(precision_, perturber_->seed(), runs_) : Rounding{};
  rounding.overflow = static_cast<float>(overflow_);
  return run(rounding);
}

std::optional<Tensors> Noise::run(const Rounding& rounding) {
  std::optional<Tensors> outputs = perturber_->run(*inputs_, rounding);
  obstacle_ = perturber_->obstacle();
  return outputs;
}

void Noise::prefetch() {
  if (perturber_ == nullptr || fetched_) return;
  if (!baseline_ && !perturber_->shares_baseline()) baseline_ = run(false);
  fetched_ = run(true);
}

void Noise::set_reference(const Tensors& outputs, bool coarse) {
  reference_ = outputs;
  coarse_ = coarse;
}

bool Noise::is_coarse(const Tensor& reference) const {
  return coarse_ && reference.size() >= policy::fewest_elements_for_one_band;
}

void Noise::for_each_moved(
    const Tensors& perturbed,
    const std::function<void(const std::string&, const Tensor&, const Tensor&, const Tensor&)>& use) const {
  for (size_t i = 0; i < reference_.size() && (baseline_ || perturber_->shares_baseline()); ++i) {
    const auto& [name, reference] = reference_[i];
    const Tensor* from = baseline_ ? counterpart(*baseline_, reference_, i) : &reference;
    const Tensor* to = counterpart(perturbed, reference_, i);
    if (from == nullptr || to == nullptr || (perturber_->mutes_randomness() && !identical(*from, reference))) continue;
    use(name, padding_.removed_from(reference), padding_.removed_from(*from), padding_.removed_from(*to));
  }
}

Deviations Noise::plain_error(const Conversion& conversion) {
  if (perturber_ == nullptr) return stored_plain_;
  Deviations found;
  const std::optional<Tensors> rounded = run(plain_rounding(conversion));
  if (!rounded) return found;
  if (!baseline_ && !perturber_->shares_baseline()) baseline_ = run(false);
  for_each_moved(*rounded, [&](const std::string& name, const Tensor& reference, const Tensor& from, const Tensor& to) {
    // What is not finite on one side would be left out of the sums, and the rest says nothing then.
    if (statistics(from, to).nonfinite_unequal == 0) found[name] = Parts(reference).deviations(from, to);
  });
  return found;
}

bool Noise::add_run() {
  if (perturber_ == nullptr || runs_ >= policy::most_noise_runs) return false;
  prefetch();
  const std::optional<Tensors> perturbed = std::exchange(fetched_, std::nullopt);
  ++runs_;
  if (!perturbed) return true;
  for_each_moved(
      *perturbed, [&](const std::string& name, const Tensor& reference, const Tensor& from, const Tensor& to) {
        widen(profiles_[name], is_coarse(reference) ? coarse_profile(from, to) : error_profile(reference, from, to));
      });
  if (perturber_->mutes_randomness() && profiles_.empty()) perturber_ = nullptr;
  return true;
}

void Noise::add_runs_up_to(int count) {
  while (runs_ < count && add_run()) {
  }
}

ErrorProfile Noise::of(const std::string& output, const Tensor& reference) const {
  const Precision precision = std::max(precision_, precision_of(reference.dtype()));
  const auto found = profiles_.find(output);
  if (found == profiles_.end()) return stated_bound(reference, precision);
  ErrorProfile noise = found->second;
  if (is_integer(precision_)) widen(noise, int8_rounding_of(reference));
  if (is_coarse(reference)) {
    const Statistics own = statistics(reference, reference);
    const double least = policy::least_noise_in_roundings * rounding_unit(precision);
    widen(noise, one_band(own.reference_squares * least * least, own.reference_peak() * least));
  } else {
    widen(noise, rounding_profile(reference, precision, policy::least_noise_in_roundings));
  }
  return noise;
}

ErrorProfile Noise::error(const Tensor& reference, const Tensor& test) const {
  return is_coarse(reference) ? coarse_profile(reference, test) : error_profile(reference, reference, test);
}

}  // namespace twinrun
