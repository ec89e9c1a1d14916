#include "detection/field_errors.h"

#include <algorithm>
#include <cmath>

#include "metrics/bootstrap.h"

namespace twinrun {
namespace {

struct PairError {
  double value = 0;  // The reference's.
  double error = 0;
  double leeway = 0;
  double finest_leeway = 0;
};

// Rounding goes both ways. A value that recurs, as in a still scene, rounds the same way each time and counts once.
bool is_biased(std::vector<PairError> errors) {
  std::ranges::sort(errors, {}, &PairError::value);
  const auto repeats = std::ranges::unique(errors, {}, &PairError::value);
  errors.erase(repeats.begin(), repeats.end());
  const auto count = static_cast<double>(errors.size());
  double mean = 0;
  double squares = 0;
  double lean = 0;
  for (const PairError& each : errors) {
    lean += std::clamp(each.error / each.finest_leeway, -1.0, 1.0) / count;
    const double share = std::clamp(each.error / each.leeway, -1.0, 1.0);
    mean += share / count;
    squares += share * share / count;
  }
  // Errors that are small for a lower precision still show a fault if nearly all have one sign.
  if (count >= 20 && std::abs(lean) > 0.9) return true;
  return count >= 8 && std::abs(mean) > 0.4 &&
         std::abs(mean) * std::sqrt(count) > 6 * std::sqrt(std::max(squares - mean * mean, 0.0));
}

}  // namespace

std::vector<FieldError> field_errors(const Leeway& leeway, std::span<const MatchedFrame> frames) {
  std::vector<FieldError> found;
  for (const Field field : predicted_fields) {
    std::vector<PairError> errors;
    for (const MatchedFrame& frame : frames) {
      for (const auto& [i, j] : frame.pairs) {
        const Box& ours = frame.boxes[0][i];
        const Box& theirs = frame.boxes[1][j];
        if (ours.has(field) && theirs.has(field))
          errors.push_back(
              {ours[field], difference(ours, theirs, field), leeway.of(ours, field), leeway.finest(ours, field)});
      }
    }
    if (errors.empty()) continue;
    FieldError& entry = found.emplace_back(std::string(to_string(field)), errors.size());
    std::vector<double> sizes;
    for (const PairError& each : errors) {
      sizes.push_back(std::abs(each.error));
      entry.mean += each.error / static_cast<double>(errors.size());
      entry.beyond_rounding += sizes.back() <= each.leeway ? 0 : 1;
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
