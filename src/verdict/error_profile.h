// Computes error profiles, and compares that of an error with that of the noise.
#pragma once

#include <functional>

#include "core/error_profile.h"
#include "twinrun/tensor.h"

namespace twinrun {

// The profile of `to` - `from`, over the positions where all three are finite. The reference's magnitudes decide which
// band an element belongs to. The three tensors have the same number of elements.
ErrorProfile error_profile(const Tensor& reference, const Tensor& from, const Tensor& to);

// The profile of an error that moves each element by `roundings` roundings of itself.
ErrorProfile rounding_profile(const Tensor& reference, Precision precision, double roundings);
// The noise that is assumed for a reference that cannot be perturbed.
ErrorProfile stated_bound(const Tensor& reference, Precision precision);

// Raises each figure of `widest` to that of `other`, where that is larger. An empty profile takes the other's bands.
void widen(ErrorProfile& widest, const ErrorProfile& other);
// The level of the band that an element of this magnitude lies in.
int level_of_magnitude(double magnitude);
// Drops the median, and all bands but the one that covers the whole tensor.
ErrorProfile whole_tensor_only(const ErrorProfile& profile);

// The largest ratio of a figure of `error` to the same figure of `noise`.
double noise_ratio_of(const ErrorProfile& error, const ErrorProfile& noise);

// For each element of the reference, the peak of the noise in its band.
std::vector<double> peak_of_each(const Tensor& reference, const ErrorProfile& noise);

// Calls `use` with each position where the two differ by more than `limit` times that, or only one is finite.
void for_each_beyond(const Tensor& reference, const Tensor& test, const ErrorProfile& noise, double limit,
                     const std::function<void(size_t)>& use);

}  // namespace twinrun
