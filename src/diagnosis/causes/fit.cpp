#include "diagnosis/causes/fit.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/random.h"
#include "core/text.h"

namespace twinrun {
namespace {

// The noise of the reference after a transform. Only the size of the noise is known, not the perturbed values, so
// random errors of that size are passed through the transform.
ErrorProfile noise_after(const Observation& observed, const Tensor& predicted, const Transform& transform,
                         const MatchRule& rule) {
  const std::vector<double> peaks = peak_of_each(observed.reference, observed.noise);
  const Precision precision = std::max(rule.precision, precision_of(observed.reference.dtype()));
  // On the test side a kernel computed the transform, and near zero the error of such kernels does not shrink.
  const Statistics own = statistics(predicted, predicted);
  const double kernel = rounding_unit(Precision::fp32) * own.reference_peak();
  ErrorProfile noise = rounding_profile(predicted, precision, 1);
  widen(noise,
        {.bands = {{INT32_MAX,
                    kernel * std::sqrt(static_cast<double>(predicted.size())) * policy::typical_kernel_error_share,
                    kernel}},
         .median = kernel});
  Random random(0);
  for (int draw = 0; draw < (peaks.size() < policy::fewest_elements_for_one_draw ? policy::most_noise_runs : 1);
       ++draw) {
    std::vector<double> moved = to_doubles(observed.reference);
    for (size_t i = 0; i < moved.size(); ++i) moved[i] += peaks[i] * (random.uniform() - 0.5);
    widen(noise, error_profile(predicted, predicted,
                               transform(from_doubles(DType::float64, observed.reference.shape(), moved))));
  }
  return noise;
}

bool is_fp16_remainder(const Observation& before, const Observation& after) {
  if (after.reference.shape() != after.test.shape() || !is_float(after.reference.dtype())) return false;
  const Statistics left = statistics(after.reference, after.test);
  const double error =
      before.reference.shape() == before.test.shape() ? statistics(before.reference, before.test).relative_l2() : 1;
  return left.nonfinite_unequal == 0 && left.relative_l2() <= policy::noise_limit * rounding_unit(Precision::fp16) &&
         left.relative_l2() * policy::cure_factor * policy::cure_factor <= error;
}

std::optional<double> cure_by(const Observations& observations, const MatchRule& rule,
                              const std::function<Observation(const Observation&)>& change,
                              const std::function<ErrorProfile(const Observation&, const Tensor&)>& noise_of) {
  double worst = 0;
  for (const Observation& observed : observations) {
    Observation changed = change(observed);
    const double before = error_ratio(observed);
    if (changed.reference.shape() != changed.test.shape()) return std::nullopt;
    const bool few = changed.test.size() < policy::fewest_values_that_vary;
    if (few ? before < policy::few_values_error_in_limits * rule.limit()
            : !is_informative(changed.reference, changed.test))
      return std::nullopt;
    // A transform may also widen the noise, which lowers the ratio. So the error itself has to shrink as well.
    const auto share = [](const Observation& each) { return statistics(each.reference, each.test).relative_l2(); };
    if (std::isfinite(before) && policy::cure_factor * share(changed) > share(observed)) return std::nullopt;
    changed.noise = noise_of(observed, changed.reference);
    const double after = error_ratio(changed);
    if (!is_cured(before, after, rule) && (few || !is_fp16_remainder(observed, changed))) return std::nullopt;
    worst = std::max(worst, after);
  }
  return observations.empty() ? std::nullopt : std::optional(worst);
}

}  // namespace

Observations observe(const std::vector<FailedSample>& failures, const std::string& output, const MatchRule& rule) {
  Observations observations;
  for (const FailedSample& each : failures) {
    if (std::ranges::count(each.failed, output) == 0) continue;
    const Tensor& reference = at(each.reference, output);
    const bool exact = !is_float(reference.dtype()) && !rule.is_quantized();
    const auto measured = each.noise.equal_range(output);
    const ErrorProfile noise =
        exact ? ErrorProfile{} : Noise(rule.precision, {measured.first, measured.second}).of(output, reference);
    observations.push_back({reference, at(each.test, output), rule.is_quantized() ? whole_tensor_only(noise) : noise});
  }
  return observations;
}

double error_ratio(const Observation& observed) {
  if (observed.reference.shape() != observed.test.shape() ||
      statistics(observed.reference, observed.test).nonfinite_unequal > 0)
    return INFINITY;
  ErrorProfile error = error_profile(observed.reference, observed.reference, observed.test);
  if (observed.noise.median == 0) error.median = 0;
  return noise_ratio_of(error, observed.noise);
}

bool is_informative(const Tensor& prediction, const Tensor& test) {
  double count = 0;
  double sum = 0;
  double variation = 0;
  const auto for_each_finite = [&](const auto& use) {
    for_each_block(prediction, [&](size_t, std::span<const double> values) {
      for (const double value : values) {
        if (std::isfinite(value)) use(value);
      }
    });
  };
  for_each_finite([&](double value) {
    count += 1;
    sum += value;
  });
  for_each_finite([&, mean = sum / count](double value) { variation += (value - mean) * (value - mean); });
  return variation > std::pow(policy::least_variation_over_error, 2) * statistics(prediction, test).error_squares;
}

bool is_cured(double before, double after, const MatchRule& rule) {
  return after <= rule.limit() && before >= policy::cure_factor * after && before > rule.limit();
}

bool leaves_only_fp16(const FailedSample& failure, const Tensors& expected, const Tensors& got) {
  return std::ranges::all_of(failure.failed, [&](const std::string& name) {
    return is_fp16_remainder({at(failure.reference, name), at(failure.test, name)},
                             {at(expected, name), at(got, name)});
  });
}

std::optional<double> cure_by_changing_test(const Observations& observations, const Transform& transform,
                                            const MatchRule& rule) {
  return cure_by(
      observations, rule,
      [&](const Observation& observed) { return Observation{observed.reference, transform(observed.test)}; },
      [](const Observation& observed, const Tensor&) { return observed.noise; });
}

std::optional<double> cure_by_changing_reference(const Observations& observations, const Transform& transform,
                                                 const MatchRule& rule) {
  return cure_by(
      observations, rule,
      [&](const Observation& observed) { return Observation{transform(observed.reference), observed.test}; },
      [&](const Observation& observed, const Tensor& predicted) {
        return noise_after(observed, predicted, transform, rule);
      });
}

std::string cure_text(double ratio) {
  if (ratio > policy::noise_limit) return "(but for an error as small as weights in fp16 give)";
  return ratio == 0 ? "(no error is left)" : fmt::format("(the error is then {} x the noise)", ratio_text(ratio));
}

std::vector<std::string> failed_outputs(const std::vector<FailedSample>& failures) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const FailedSample& each : failures) {
    for (const std::string& name : each.failed) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  return names;
}

}  // namespace twinrun
