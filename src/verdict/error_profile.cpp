#include "verdict/error_profile.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/arrays.h"
#include "core/median.h"
#include "core/rounding.h"
#include "verdict/parts.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr int exponent_bias = 1023;
// A band spans three binary exponents, which is a factor of 8.
constexpr size_t band_count = 2048 / 3 + 1;

size_t band_of(double magnitude) { return (std::bit_cast<uint64_t>(magnitude) >> 52) / 3; }
int level_of(size_t band) { return static_cast<int>(band) + 1 - exponent_bias / 3; }

// Evenly spaced positions whose elements are finite and not zero.
std::vector<size_t> sampled_positions(const Tensor& reference) {
  std::vector<size_t> positions;
  // In a sparse tensor most sampled elements are zero, so the step shrinks until enough are found.
  for (size_t step = (reference.size() / policy::median_sample_size) | 1;; step = (step / 16) | 1) {
    positions.clear();
    for (size_t i = 0; i < reference.size(); i += step) {
      const double value = item(reference, i);
      if (value != 0 && std::isfinite(value)) positions.push_back(i);
    }
    if (step == 1 || positions.size() >= policy::fewest_elements_for_median) return positions;
  }
}

double typical_magnitude(const Tensor& reference, const std::vector<size_t>& positions) {
  std::vector<double> magnitudes;
  magnitudes.reserve(positions.size());
  for (const size_t position : positions) magnitudes.push_back(std::abs(item(reference, position)));
  return upper_median(magnitudes);
}

// `differences(first, reference values, out)` fills `out` with the size of the difference at each position.
template <typename Differences>
ErrorProfile gather(const Tensor& reference, const std::vector<size_t>& positions, Differences differences) {
  struct Sums {
    bool used = false;
    double squares = 0;
    double peak = 0;
  };
  std::vector<Sums> sums(band_count);
  // A zero is often a value that was clipped, so it may be off by as much as a typical element.
  const size_t zero_band = band_of(typical_magnitude(reference, positions));
  constexpr size_t block = 1024;
  std::array<double, block> values;
  std::array<double, block> sizes;
  std::vector<double> sampled;
  auto position = positions.begin();
  for (size_t first = 0; first < reference.size(); first += block) {
    const size_t count = std::min(block, reference.size() - first);
    read_doubles(reference, first, {values.data(), count});
    differences(first, std::span<const double>(values.data(), count), std::span(sizes.data(), count));
    for (size_t i = 0; i < count; ++i) {
      if (!std::isfinite(values[i])) continue;
      Sums& band = sums[values[i] == 0 ? zero_band : band_of(std::abs(values[i]))];
      band.used = true;
      if (!std::isfinite(sizes[i])) sizes[i] = 0;
      band.squares += sizes[i] * sizes[i];
      band.peak = std::max(band.peak, sizes[i]);
    }
    for (; position != positions.end() && *position < first + count; ++position)
      sampled.push_back(sizes[*position - first]);
  }
  ErrorProfile result{.median = sampled.size() < policy::fewest_elements_for_median ? 0 : upper_median(sampled)};
  Sums total;
  for (size_t band = 0; band < band_count; ++band) {
    if (!sums[band].used) continue;
    total.squares += sums[band].squares;
    total.peak = std::max(total.peak, sums[band].peak);
    // Squaring a very large or very small double overflows or underflows. The peak then stands in for the norm.
    const double l2 = std::isfinite(total.squares) ? std::max(std::sqrt(total.squares), total.peak) : total.peak;
    result.bands.push_back({level_of(band), l2, total.peak});
  }
  return result;
}

// `floor_at` gives the least size that the element at a position counts as.
template <typename Floor>
ErrorProfile proportional_profile(const Tensor& reference, double factor, Floor floor_at) {
  return gather(reference, sampled_positions(reference),
                [&](size_t first, std::span<const double> values, std::span<double> sizes) {
                  for (size_t i = 0; i < values.size(); ++i)
                    sizes[i] = factor * std::max(std::abs(values[i]), floor_at(first + i));
                });
}

double ratio(double error, double noise) { return error == 0 ? 0 : error / noise; }

// The band that covers the same elements, or the nearest that covers more.
const Band& covering(const ErrorProfile& profile, int level) {
  const auto found = std::ranges::lower_bound(profile.bands, level, {}, &Band::level);
  return found == profile.bands.end() ? profile.bands.back() : *found;
}

double peak_at(double value, double typical, const ErrorProfile& noise) {
  if (noise.bands.empty() || !std::isfinite(value)) return 0;
  return covering(noise, level_of(band_of(value == 0 ? typical : std::abs(value)))).peak;
}

}  // namespace

ErrorProfile error_profile(const Tensor& reference, const Tensor& from, const Tensor& to) {
  std::vector<double> start;
  return gather(reference, sampled_positions(reference),
                [&](size_t first, std::span<const double> values, std::span<double> sizes) {
                  start.resize(values.size());
                  read_doubles(from, first, start);
                  read_doubles(to, first, sizes);
                  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::abs(sizes[i] - start[i]);
                });
}

ErrorProfile rounding_profile(const Tensor& reference, Precision precision, double roundings) {
  return proportional_profile(reference, roundings * rounding_unit(precision),
                              [floor = smallest_normal(precision)](size_t) { return floor; });
}

ErrorProfile stated_bound(const Tensor& reference, Precision precision) {
  const double roundings = precision <= Precision::fp32 ? policy::stated_roundings_up_to_fp32
                           : is_integer(precision)      ? 1
                                                        : policy::stated_roundings_below_fp32;
  const double unit = !is_integer(precision)         ? rounding_unit(precision)
                      : precision == Precision::int8 ? policy::stated_int8_rounding
                                                     : policy::stated_int4_rounding;
  const double floor = policy::stated_floor_in_medians * typical_magnitude(reference, sampled_positions(reference));
  // A column of prices says nothing about the rounding of a column of shares beside it.
  const Parts parts(reference);
  std::vector<double> floors;
  for (const Deviation& size : parts.sizes())
    floors.push_back(std::max(floors.empty() ? floor : std::min(floor, policy::gap_between_parts * size.peak),
                              smallest_normal(precision)));
  return proportional_profile(reference, roundings * unit, [&](size_t position) {
    return floors.size() == 1 ? floors.front() : floors[parts.part_at(position)];
  });
}

void widen(ErrorProfile& widest, const ErrorProfile& other) {
  if (widest.bands.empty()) widest.bands = other.bands;
  widest.median = std::max(widest.median, other.median);
  if (other.bands.empty()) return;
  for (Band& band : widest.bands) {
    const Band& wider = covering(other, band.level);
    band.l2 = std::max(band.l2, wider.l2);
    band.peak = std::max(band.peak, wider.peak);
  }
}

int level_of_magnitude(double magnitude) { return level_of(band_of(magnitude)); }

ErrorProfile whole_tensor_only(const ErrorProfile& profile) {
  return profile.bands.empty() ? ErrorProfile{} : ErrorProfile{.bands = {profile.bands.back()}};
}

double noise_ratio_of(const ErrorProfile& error, const ErrorProfile& noise) {
  double largest = ratio(error.median, noise.median);
  for (const Band& band : error.bands) {
    const Band allowed = noise.bands.empty() ? Band{} : covering(noise, band.level);
    largest = std::max({largest, ratio(band.l2, allowed.l2), ratio(band.peak, allowed.peak)});
  }
  return largest;
}

std::vector<double> peak_of_each(const Tensor& reference, const ErrorProfile& noise) {
  const double typical = typical_magnitude(reference, sampled_positions(reference));
  std::vector<double> peaks = to_doubles(reference);
  for (double& value : peaks) value = peak_at(value, typical, noise);
  return peaks;
}

void for_each_beyond(const Tensor& reference, const Tensor& test, const ErrorProfile& noise, double limit,
                     const std::function<void(size_t)>& use) {
  const double typical = typical_magnitude(reference, sampled_positions(reference));
  std::vector<double> got;
  for_each_block(reference, [&](size_t first, std::span<const double> expected) {
    got.resize(expected.size());
    read_doubles(test, first, got);
    for (size_t i = 0; i < got.size(); ++i) {
      const bool equal = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]));
      if (!equal && !(std::abs(got[i] - expected[i]) <= limit * peak_at(expected[i], typical, noise))) use(first + i);
    }
  });
}

}  // namespace twinrun
