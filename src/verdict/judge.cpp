#include "verdict/judge.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "verdict/parts.h"

namespace twinrun {
namespace {

void fail(Judgement& judgement, double ratio, std::string problem) {
  judgement.passed = false;
  judgement.ratio = ratio;
  judgement.problem = std::move(problem);
}

void judge_by_tolerance(Judgement& judgement, const Tolerance& tolerance, const MatchRule& rule) {
  const Statistics& found = judgement.statistics;
  const double ratio = rule.limit() * (policy::missed_tolerance_in_limits +
                                       std::min(found.relative_l2(), policy::largest_ranked_relative_error));
  if (found.out_of_bounds > 0) {
    fail(judgement, ratio,
         fmt::format("{} of {} elements are beyond atol {:g} + rtol {:g}", found.out_of_bounds, found.count,
                     tolerance.atol.value_or(0), tolerance.rtol.value_or(0)));
  } else if (tolerance.min_cosine && !(found.cosine() >= *tolerance.min_cosine)) {
    fail(judgement, ratio, fmt::format("the cosine is {:.7f}, below {:g}", found.cosine(), *tolerance.min_cosine));
  }
}

size_t count_beyond(const Tensor& reference, const Tensor& test, const ErrorProfile& noise, double limit) {
  size_t count = 0;
  for_each_beyond(reference, test, noise, limit, [&](size_t) { ++count; });
  return count;
}

// Quantization noise leaves most elements unchanged, so its median says nothing, and a band of a few elements may not
// have moved in any run. Every band therefore gets at least the noise of the lowest band that did move by a step. The
// lower limit of quantized models is for the whole tensor only, and the bands keep the limit of floats.
double quantized_ratio(ErrorProfile error, ErrorProfile noise, const MatchRule& rule) {
  const auto moved = std::ranges::find_if(noise.bands, [&](const Band& band) {
    return band.peak > std::pow(8.0, band.level) * rounding_unit(Precision::bf16);
  });
  if (moved != noise.bands.end()) widen(noise, {.bands = {{INT32_MAX, moved->peak, moved->peak}}});
  error.median = 0;
  return std::max(noise_ratio_of(whole_tensor_only(error), noise),
                  noise_ratio_of(error, noise) * rule.limit() / policy::noise_limit);
}

double ratio_to_noise(const ErrorProfile& error, const ErrorProfile& noise, const MatchRule& rule) {
  return rule.is_quantized() ? quantized_ratio(error, noise, rule) : noise_ratio_of(error, noise);
}

// Whether the noise is so large that it would explain any answer, as when rounding changes what TopK selects.
bool is_chaotic(const ErrorProfile& noise, const Statistics& found, const MatchRule& rule) {
  const double share = rule.precision <= Precision::fp32
                           ? policy::chaotic_noise_share_at_fp32
                           : std::max(policy::chaotic_noise_share_below_fp32,
                                      policy::chaotic_noise_in_roundings * rounding_unit(rule.precision));
  return !noise.bands.empty() && noise.bands.back().l2 > share * std::sqrt(found.reference_squares);
}

// Converters to fp16 raise a weight that would become zero to the smallest number there is, and some hardware flushes
// such numbers. So values that are subnormal on both sides, as in a dead channel, count only with the larger ones.
ErrorProfile without_subnormal_bands(ErrorProfile error) {
  const auto is_subnormal = [](const Band& band) {
    return std::max(std::pow(8.0, band.level), band.peak) <= policy::largest_dead_value_in_fp16;
  };
  if (!error.bands.empty())
    error.bands.erase(error.bands.begin(), std::find_if_not(error.bands.begin(), error.bands.end() - 1, is_subnormal));
  return error;
}

void judge_by_noise(Judgement& judgement, const NamedTensor& reference, const Tensor& test, Noise& noise,
                    const MatchRule& rule, int noise_runs) {
  if (judgement.statistics.max_abs_error == 0) return;
  ErrorProfile error = noise.error(reference.tensor, test);
  if (rule.precision == Precision::fp16) error = without_subnormal_bands(std::move(error));
  if (noise.runs() == 0) noise.add_run();
  ErrorProfile allowed;
  const auto wants_more = [&] {
    if (judgement.ratio > policy::hopeless_in_limits * rule.limit()) return noise.runs() < noise_runs;
    return judgement.ratio > rule.limit() || (judgement.ratio > policy::near_limit_share * rule.limit() &&
                                              noise.runs() < policy::few_noise_runs && !noise.is_streamed());
  };
  do {
    allowed = noise.of(reference.name, reference.tensor);
    judgement.ratio = ratio_to_noise(error, allowed, rule);
  } while (wants_more() && noise.add_run());

  judgement.bound = noise.is_measured(reference.name) ? Bound::measured : Bound::stated;
  if (judgement.ratio <= rule.limit()) {
    judgement.doubtful =
        !rule.is_quantized() && is_chaotic(allowed, judgement.statistics, rule) &&
        noise_ratio_of(whole_tensor_only(error), stated_bound(reference.tensor, rule.precision)) > rule.limit();
    return;
  }
  if (!noise.is_coarse(reference.tensor)) {
    judgement.statistics.out_of_bounds = count_beyond(reference.tensor, test, allowed, rule.limit());
  }
  fail(judgement, judgement.ratio,
       fmt::format("the error is {} x {} {} rounding{}", ratio_text(judgement.ratio),
                   judgement.bound == Bound::stated ? "the stated bound for" : "what",
                   to_string(rule.shown_precision()), judgement.bound == Bound::stated ? "" : " explains"));
  judgement.allowed = fmt::format("; up to {:g} x matches", rule.limit());
}

}  // namespace

std::string to_string(Bound bound) {
  constexpr std::array names = {"none", "measured", "type", "tolerance", "exact"};
  return names.at(static_cast<size_t>(bound));
}

std::optional<Tolerance> MatchRule::tolerance_for(const std::string& output) const {
  Tolerance merged = criteria.tolerance;
  if (const auto own = criteria.output_tolerances.find(output); own != criteria.output_tolerances.end()) {
    for (const auto field : {&Tolerance::atol, &Tolerance::rtol, &Tolerance::min_cosine}) {
      if (own->second.*field) merged.*field = own->second.*field;
    }
  }
  return is_set(merged) ? std::optional(merged) : std::nullopt;
}

Judgement judge(const NamedTensor& reference, const Tensor& test, Noise& noise, const MatchRule& rule, int noise_runs) {
  const Tensor& expected = reference.tensor;
  const bool rounds = rule.rounds(expected.dtype());
  // A tolerance for the whole model is meant for its floats: it must not let class ids through.
  const auto tolerance = rounds || rule.criteria.output_tolerances.contains(reference.name)
                             ? rule.tolerance_for(reference.name)
                             : std::nullopt;
  Judgement judgement{.bound = rounds ? Bound::none : Bound::exact};
  Bounds bounds{.atol = rounds ? INFINITY : 0};
  if (tolerance) {
    judgement.bound = Bound::tolerance;
    bounds = tolerance->atol || tolerance->rtol ? Bounds{tolerance->atol.value_or(0), tolerance->rtol.value_or(0)}
                                                : Bounds{};
  }
  if (expected.shape() != test.shape()) {
    fail(judgement, INFINITY,
         fmt::format("the shape is {}, and the reference's is {}", shape_text(test.shape()),
                     shape_text(expected.shape())));
    return judgement;
  }
  const Statistics& found = judgement.statistics = statistics(expected, test, bounds);
  if (found.nonfinite_unequal > 0) {
    const size_t first = found.first_nonfinite_unequal;
    fail(judgement, INFINITY,
         fmt::format(
             "NaN or infinity on one side only in {} of {} elements, first at {}: {:g} where the reference has {:g}",
             found.nonfinite_unequal, found.count, shape_text(unravel_index(first, test.shape())), item(test, first),
             item(expected, first)));
  } else if (tolerance) {
    judge_by_tolerance(judgement, *tolerance, rule);
  } else if (rounds) {
    judge_by_noise(judgement, reference, test, noise, rule, noise_runs);
  } else if (found.out_of_bounds > 0) {
    fail(judgement, INFINITY,
         fmt::format("{} of {} integers differ, and they must be equal", found.out_of_bounds, found.count));
  }
  return judgement;
}

std::vector<double> resolution_of(const NamedTensor& reference, const Tensor& test, Noise& noise,
                                  const MatchRule& rule) {
  const Tensor& expected = reference.tensor;
  const auto tolerance = rule.tolerance_for(reference.name);
  if (!is_float(expected.dtype()) || (tolerance && !tolerance->atol && !tolerance->rtol)) return {};
  // An error near the limit would get all the perturbed runs. They can raise the noise of a few values without bound,
  // and that of many by a little.
  const bool is_small = expected.size() < policy::fewest_elements_for_median;
  if (!tolerance) noise.add_runs_up_to(is_small ? policy::most_noise_runs : 1);
  const double growth = is_small || !noise.is_measured(reference.name) ? 1 : policy::peak_allowance;
  const ErrorProfile allowed = tolerance ? ErrorProfile() : noise.of(reference.name, expected);
  const Parts parts(expected);
  const std::vector<Deviation> errors = parts.deviations(expected, test);
  std::vector<double> found;
  for (size_t part = 0; part < errors.size(); ++part) {
    const auto [squares, peak] = parts.sizes()[part];
    const double norm = std::sqrt(squares);
    if (!(norm > 0)) return {};
    double failing = 0;
    if (tolerance) {
      failing = tolerance->rtol.value_or(0) * norm +
                tolerance->atol.value_or(0) * std::sqrt(static_cast<double>(expected.size()));
    } else {
      const ErrorProfile planted{.bands = {{level_of_magnitude(peak), norm, 0}, {INT32_MAX, norm, 0}}};
      failing = growth * rule.limit() * norm / ratio_to_noise(planted, allowed, rule);
    }
    // A new error may cancel the one that is there.
    found.push_back((failing + std::sqrt(errors[part].squares)) / norm);
  }
  return found;
}

double worst_ratio(const Tensors& reference, const Tensors& test, Noise& noise, const MatchRule& rule, int noise_runs) {
  double worst = 0;
  const TensorIndex index(test);
  for (const NamedTensor& expected : reference)
    worst = std::max(worst, judge(expected, index.at(expected.name), noise, rule, noise_runs).ratio);
  return worst;
}

}  // namespace twinrun
