#include "verdict/yardstick.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "verdict/parts.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// Whether the values may have been stored in 8 bits. A converter that leaves its outputs in float has no such error,
// and would get its size as room for a fault.
bool may_be_int8(const Tensor& values) {
  constexpr size_t most_levels = 256;
  std::set<double> levels;
  for (size_t i = 0; i < values.size() && levels.size() <= most_levels; ++i) levels.insert(item(values, i));
  if (levels.size() > most_levels) return false;
  if (levels.size() < policy::fewest_values_to_align) return true;
  const double lowest = *levels.begin();
  const double range = *levels.rbegin() - lowest;
  // The levels were rounded once more when they became floats.
  const double slack = 4 * rounding_unit(precision_of(values.dtype())) * std::max(-lowest, *levels.rbegin());
  for (size_t steps = 1; steps < most_levels; ++steps) {
    const double step = range / static_cast<double>(steps);
    const auto is_on_grid = [&](double level) { return std::abs(std::remainder(level - lowest, step)) <= slack; };
    if (std::ranges::all_of(levels, is_on_grid)) return true;
  }
  return false;
}

}  // namespace

void Yardstick::add(const std::string& output, const Tensor& expected, const Tensor& got,
                    const std::vector<Deviation>* plain) {
  const Parts parts(expected);
  const std::vector<Deviation> errors = parts.deviations(expected, got);
  const bool is_measured = plain != nullptr && plain->size() == errors.size();
  std::vector<Sums>& sums = sums_[output];
  sums.resize(std::max(sums.size(), errors.size()));
  const bool is_int8 = conversion_.has_int8_operands && is_measured && may_be_int8(got);
  for (size_t part = 0; part < errors.size(); ++part) {
    const Deviation& size = parts.sizes()[part];
    Deviation cost = is_measured ? (*plain)[part] : Deviation();
    // Storing the output costs this much, whatever the model. Rounding errs evenly, which gives a third of the square.
    const double unit = rounding_unit(std::max(conversion_.floats, Precision::tf32));
    Deviation stored{size.squares * unit * unit / 3, size.peak * unit};
    if (is_int8) {
      const double half_step = size.peak * policy::stated_int8_rounding / 2;
      stored = {half_step * half_step * static_cast<double>(parts.counts()[part]) / 3, half_step};
      cost = {cost.squares + stored.squares, cost.peak + stored.peak};
    }
    sums[part].size += size;
    sums[part].error += errors[part];
    sums[part].plain += {std::max(cost.squares, stored.squares), std::max(cost.peak, stored.peak)};
    sums[part].is_measured = sums[part].is_measured && is_measured;
  }
}

double Yardstick::limit() const {
  const bool has_integers = conversion_.has_int8_operands || is_integer(conversion_.weights);
  return !has_integers && conversion_.floats == Precision::fp16 ? policy::fp16_yardstick_limit
                                                                : policy::yardstick_limit;
}

std::vector<Yardstick::Reading> Yardstick::readings() const {
  std::vector<Reading> found;
  for (const auto& [output, parts] : sums_) {
    for (const auto& [size, error, plain, is_measured] : parts) {
      if (!(size.squares > 0)) continue;
      // The largest error counts too, so that one wrong sample or channel is not diluted by the others.
      const double ratio =
          std::max(std::sqrt(error.squares / plain.squares), error.peak / (policy::peak_allowance * plain.peak));
      found.push_back({output, std::sqrt(error.squares / size.squares), std::sqrt(plain.squares / size.squares), ratio,
                       is_measured, &size != &parts.front().size});
    }
  }
  return found;
}

std::optional<Yardstick::Reading> Yardstick::worst() const {
  const std::vector<Reading> all = readings();
  if (all.empty()) return std::nullopt;
  return std::ranges::max(all, {}, &Reading::ratio);
}

double Yardstick::largest_plain_error() const {
  double largest = 0;
  for (const Reading& reading : readings()) largest = std::max(largest, reading.plain_error);
  return largest;
}

double Yardstick::resolution() const {
  double coarsest = 0;
  // A new error may cancel the one that is there.
  for (const Reading& reading : readings())
    coarsest = std::max(coarsest, limit() * reading.plain_error + reading.error);
  return coarsest;
}

}  // namespace twinrun
