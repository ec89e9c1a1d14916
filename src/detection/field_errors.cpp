#include "detection/field_errors.h"

#include <algorithm>
#include <cmath>

#include "metrics/bootstrap.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// The error in one field of one pair of boxes.
struct PairError {
  double value = 0;  // The field's value on the reference side.
  double error = 0;
  double bound = 0;
  double fp32_bound = 0;
};

// Whether the errors lean one way, which those of rounding do not. A value that recurs, as in a still scene, rounds the
// same way each time, so it counts only once.
bool is_biased(std::vector<PairError> errors) {
  std::ranges::sort(errors, {}, &PairError::value);
  const auto repeats = std::ranges::unique(errors, {}, &PairError::value);
  errors.erase(repeats.begin(), repeats.end());
  const auto count = static_cast<double>(errors.size());
  double mean = 0;
  double squares = 0;
  double lean = 0;
  for (const PairError& each : errors) {
    lean += std::clamp(each.error / each.fp32_bound, -1.0, 1.0) / count;
    const double share = std::clamp(each.error / each.bound, -1.0, 1.0);
    mean += share / count;
    squares += share * share / count;
  }
  if (count >= policy::fewest_values_for_one_sign && std::abs(lean) > policy::one_sign_mean) return true;
  const double deviation = std::sqrt(std::max(squares - mean * mean, 0.0));
  return count >= policy::fewest_values_for_bias && std::abs(mean) > policy::bias_in_bounds &&
         std::abs(mean) * std::sqrt(count) > policy::bias_in_standard_errors * deviation;
}

}  // namespace

std::vector<FieldError> field_errors(const RoundingBounds& rounding, std::span<const MatchedFrame> frames) {
  std::vector<FieldError> found;
  for (const Field field : predicted_fields) {
    std::vector<PairError> errors;
    for (const MatchedFrame& frame : frames) {
      for (const auto& [i, j] : frame.pairs) {
        const Box& reference = frame.boxes[0][i];
        const Box& test = frame.boxes[1][j];
        if (reference.has(field) && test.has(field))
          errors.push_back({reference[field], difference(reference, test, field), rounding.of(reference, field),
                            rounding.at_fp32(reference, field)});
      }
    }
    if (errors.empty()) continue;
    FieldError& entry = found.emplace_back(std::string(to_string(field)), errors.size());
    std::vector<double> sizes;
    for (const PairError& each : errors) {
      sizes.push_back(std::abs(each.error));
      entry.mean += each.error / static_cast<double>(errors.size());
      entry.beyond_rounding += sizes.back() <= each.bound ? 0 : 1;
    }
    std::ranges::sort(sizes);
    entry.median = quantile(sizes, 0.5);
    entry.p95 = quantile(sizes, 0.95);
    entry.max = sizes.back();
    entry.biased = is_biased(std::move(errors));
  }
  return found;
}

}  // namespace twinrun
