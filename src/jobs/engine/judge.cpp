#include "jobs/engine/judge.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {
namespace {

void fail(Judgement& judgement, double ratio, std::string problem) {
  judgement.passed = false;
  judgement.ratio = ratio;
  judgement.problem = std::move(problem);
}

void judge_by_tolerance(Judgement& judgement, const Tolerance& tolerance, const Rule& rule) {
  const Statistics& found = judgement.statistics;
  // Only the order of such ratios means anything: they pick the worst sample, and show whether a fix helped.
  const double ratio = rule.limit() * (5 + std::min(found.relative_l2(), 1e6));
  if (found.out_of_bounds > 0) {
    fail(judgement, ratio,
         fmt::format("{} of {} elements are beyond atol {:g} + rtol {:g}", found.out_of_bounds, found.count,
                     tolerance.atol.value_or(0), tolerance.rtol.value_or(0)));
  } else if (tolerance.min_cosine && !(found.cosine() >= *tolerance.min_cosine)) {
    fail(judgement, ratio, fmt::format("the cosine is {:.7f}, below {:g}", found.cosine(), *tolerance.min_cosine));
  }
}

size_t count_beyond(const Tensor& reference, const Tensor& test, const Spread& noise, double limit) {
  const std::vector<double> peaks = peak_of_each(reference, noise);
  const std::vector<double> expected = to_doubles(reference);
  const std::vector<double> got = to_doubles(test);
  size_t count = 0;
  for (size_t i = 0; i < peaks.size(); ++i) count += std::abs(got[i] - expected[i]) > limit * peaks[i] ? 1 : 0;
  return count;
}

// Steps leave most elements unchanged, so the median says nothing, and a band of a few elements may not have moved in
// any run. The bands keep the limit of floats.
double stepped_excess(Spread error, Spread noise, const Rule& rule) {
  const auto moved = std::ranges::find_if(noise.bands, [&](const Band& band) {
    return band.peak > std::pow(8.0, band.level) * rounding_unit(Precision::bf16);
  });
  if (moved != noise.bands.end()) widen(noise, {.bands = {{INT32_MAX, moved->peak, moved->peak}}});
  error.median = 0;
  return std::max(excess(whole_tensor_only(error), noise), excess(error, noise) * rule.limit() / Rule{}.limit());
}

// As when rounding reorders what TopK selects: such noise would explain any answer.
bool is_chaotic(const Spread& noise, const Statistics& found, const Rule& rule) {
  const double share = rule.precision <= Precision::fp32 ? 0.003 : std::max(0.1, 64 * rounding_unit(rule.precision));
  return !noise.bands.empty() && noise.bands.back().l2 > share * std::sqrt(found.reference_squares);
}

void judge_by_noise(Judgement& judgement, const NamedTensor& reference, const Tensor& test, Noise& noise,
                    const Rule& rule, int draws) {
  if (judgement.statistics.max_abs_error == 0) return;
  const Spread error = noise.error(reference.tensor, test);
  if (noise.draws() == 0) noise.deepen();
  Spread allowed;
  const auto wants_more = [&] {
    if (judgement.ratio > 10 * rule.limit()) return noise.draws() < draws;
    // A second look keeps an unlucky first run from showing a sound output as nearly failing.
    return judgement.ratio > rule.limit() || (judgement.ratio > rule.limit() / 2 && noise.draws() < 3);
  };
  do {
    allowed = noise.of(reference.name, reference.tensor);
    judgement.ratio = rule.has_steps() ? stepped_excess(error, allowed, rule) : excess(error, allowed);
  } while (wants_more() && noise.deepen());

  judgement.bound = noise.is_measured(reference.name) ? "measured" : "type";
  if (judgement.ratio <= rule.limit()) {
    judgement.doubtful = !rule.has_steps() && is_chaotic(allowed, judgement.statistics, rule) &&
                         excess(whole_tensor_only(error), type_spread(reference.tensor, rule.precision)) > rule.limit();
    return;
  }
  if (!noise.is_coarse(reference.tensor)) {
    judgement.statistics.out_of_bounds = count_beyond(reference.tensor, test, allowed, rule.limit());
  }
  fail(judgement, judgement.ratio,
       fmt::format("the error is {} x {} {} rounding{}; up to {:g} x matches", ratio_text(judgement.ratio),
                   judgement.bound == "type" ? "the stated bound for" : "what", to_string(rule.shown_precision()),
                   judgement.bound == "type" ? "" : " explains", rule.limit()));
}

}  // namespace

std::optional<Tolerance> Rule::tolerance_for(const std::string& output) const {
  Tolerance merged = criteria.tolerance;
  if (const auto own = criteria.output_tolerances.find(output); own != criteria.output_tolerances.end()) {
    for (const auto field : {&Tolerance::atol, &Tolerance::rtol, &Tolerance::min_cosine}) {
      if (own->second.*field) merged.*field = own->second.*field;
    }
  }
  return merged.atol || merged.rtol || merged.min_cosine ? std::optional(merged) : std::nullopt;
}

Judgement judge(const NamedTensor& reference, const Tensor& test, Noise& noise, const Rule& rule, int draws) {
  const Tensor& expected = reference.tensor;
  const bool stepped = rule.has_steps() && (expected.dtype() == DType::int8 || expected.dtype() == DType::uint8);
  const bool rounds = is_float(expected.dtype()) || stepped;
  // A tolerance for the whole model is meant for its floats: it must not let class ids through.
  const auto tolerance = rounds || rule.criteria.output_tolerances.contains(reference.name)
                             ? rule.tolerance_for(reference.name)
                             : std::nullopt;
  Judgement judgement{.bound = rounds ? "" : "exact"};
  Bounds bounds{.atol = rounds ? INFINITY : 0};
  if (tolerance) {
    judgement.bound = "tolerance";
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
    judge_by_noise(judgement, reference, test, noise, rule, draws);
  } else if (found.out_of_bounds > 0) {
    fail(judgement, INFINITY,
         fmt::format("{} of {} integers differ, and they must be equal", found.out_of_bounds, found.count));
  }
  return judgement;
}

double worst_ratio(const Tensors& reference, const Tensors& test, Noise& noise, const Rule& rule, int draws) {
  double worst = 0;
  for (const NamedTensor& expected : reference)
    worst = std::max(worst, judge(expected, at(test, expected.name), noise, rule, draws).ratio);
  return worst;
}

}  // namespace twinrun
