#include "diagnosis/causes/outputs.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/activation.h"
#include "diagnosis/causes/rearrange.h"

namespace twinrun {
namespace {

bool has_one_shape(const Observations& observations) {
  return std::ranges::all_of(observations, [&](const Observation& each) {
    return each.reference.shape() == observations.front().reference.shape() &&
           each.test.shape() == observations.front().test.shape();
  });
}

// One element rules out nearly every pair of outputs at no cost.
bool may_be_the_same(const Observation& observed, const Tensor& other, const MatchRule& rule) {
  if (other.shape() != observed.reference.shape()) return false;
  const double allowed = observed.noise.bands.empty() ? 0 : rule.limit() * observed.noise.bands.back().peak;
  return other.size() == 0 || !(std::abs(item(other, 0) - item(observed.reference, 0)) > allowed);
}

// The output of the test side that holds what the reference has in `output`, whose observations these are.
std::optional<std::string> found_elsewhere(const std::vector<FailedSample>& failures, const std::string& output,
                                           const Observations& before, const MatchRule& rule) {
  std::vector<const Tensors*> tests;
  for (const FailedSample& each : failures) {
    if (std::ranges::count(each.failed, output) > 0) tests.push_back(&each.test);
  }
  for (const NamedTensor& other : *tests.front()) {
    if (!may_be_the_same(before.front(), other.tensor, rule) || other.name == output) continue;
    const auto is_cure = [&](const Observation& observed, const Tensors* test) {
      const Tensor* found = find(*test, other.name);
      return found != nullptr &&
             is_cured(error_ratio(observed), error_ratio({observed.reference, *found, observed.noise}), rule) &&
             (found->size() < policy::fewest_values_that_vary || is_informative(observed.reference, *found));
    };
    if (std::ranges::equal(before, tests, is_cure)) return other.name;
  }
  return std::nullopt;
}

// A rearrangement fits one shape only. So if the samples have different shapes, the first alone is tested.
std::optional<ProvedCause> layout_cause(Observations observations, const MatchRule& rule) {
  if (!has_one_shape(observations)) observations.resize(1);
  const Observation& first = observations.front();
  if (first.reference.size() != first.test.size()) return std::nullopt;
  const Statistics sums = statistics(first.reference, first.test);
  if (std::abs(sums.test_squares - sums.reference_squares) > policy::layout_energy_margin * sums.reference_squares)
    return std::nullopt;
  for (const Rearrangement& way : rearrangements(first.reference.shape(), first.test.shape(), false)) {
    Observations moved = observations;
    bool cured = true;
    double worst = 0;
    for (size_t i = 0; i < moved.size() && cured; ++i) {
      moved[i].reference = way.apply(moved[i].reference);
      cured = is_informative(moved[i].reference, moved[i].test) &&
              is_cured(error_ratio(observations[i]), error_ratio(moved[i]), rule);
      if (cured) worst = std::max(worst, error_ratio(moved[i]));
    }
    if (!cured) continue;
    return ProvedCause{
        .kind = CauseKind::output_layout,
        .evidence = fmt::format("the test side's result is the reference's, {} {}", way.text, cure_text(worst)),
        .advice = "Transpose it back, or make the result contiguous before its memory is read.",
        .corrections = {{.mistake = way.layout}}};
  }
  return std::nullopt;
}

struct FittedLine {
  double scale = 1;
  double offset = 0;
};

// Least squares over all observations: first the scale alone, then the offset alone, then both.
std::vector<FittedLine> fitted_lines(const Observations& observations) {
  std::vector<std::pair<double, double>> points;
  for (const Observation& each : observations) {
    for (size_t i = 0; i < each.test.size(); i += (each.test.size() / 100'000) | 1) {
      const std::pair point(item(each.reference, i), item(each.test, i));
      if (std::isfinite(point.first + point.second)) points.push_back(point);
    }
  }
  const auto mean = [&](auto term) {
    double sum = 0;
    for (const auto& [x, y] : points) sum += term(x, y);
    return sum / static_cast<double>(points.size());
  };
  // Some line passes through any two points, so a fit proves something only with more values than it has parameters.
  std::set<double> distinct;
  for (size_t i = 0; i < points.size() && distinct.size() < 4; ++i) distinct.insert(points[i].first);
  if (distinct.size() < 3) return {};
  const double mean_x = mean([](double x, double) { return x; });
  const double mean_y = mean([](double, double y) { return y; });
  const double slope = mean([&](double x, double y) { return (x - mean_x) * (y - mean_y); }) /
                       mean([&](double x, double) { return (x - mean_x) * (x - mean_x); });
  std::vector<FittedLine> lines = {
      {mean([](double x, double y) { return x * y; }) / mean([](double x, double) { return x * x; }), 0},
      {1, mean_y - mean_x}};
  if (distinct.size() > 3) lines.push_back({slope, mean_y - slope * mean_x});
  // Proving a line takes several copies of the tensors, so one that does not even halve the error here is dropped.
  const auto error_of = [&](const FittedLine& line) {
    return mean([&](double x, double y) { return std::pow(y - x * line.scale - line.offset, 2); });
  };
  const double error = error_of({});
  std::erase_if(lines, [&](const FittedLine& line) { return error > 0 && 4 * error_of(line) > error; });
  return lines;
}

std::optional<ProvedCause> scale_cause(const Observations& observations, const MatchRule& rule) {
  if (!std::ranges::all_of(observations,
                           [](const Observation& each) { return each.reference.shape() == each.test.shape(); }))
    return std::nullopt;
  for (const FittedLine& line : fitted_lines(observations)) {
    const auto apply = [line](const Tensor& tensor) {
      std::vector<double> values = to_doubles(tensor);
      for (double& value : values) value = value * line.scale + line.offset;
      return from_doubles(DType::float64, tensor.shape(), values);
    };
    const auto ratio = cure_by_changing_reference(observations, apply, rule);
    // A short piece of any curve is nearly a line, so a fitted one must leave nothing but noise.
    if (!ratio || *ratio > rule.limit()) continue;
    const std::string formula =
        (line.scale == 1 ? "" : fmt::format(" x {:.6g}", line.scale)) +
        (line.offset == 0 ? "" : fmt::format(" {} {:.6g}", line.offset < 0 ? '-' : '+', std::abs(line.offset)));
    return ProvedCause{
        .kind = CauseKind::output_scale,
        .evidence = fmt::format("the test side's result is the reference's{} {}", formula, cure_text(*ratio)),
        .advice = "Look for a scaling that only one side does: to pixels, to 0-255, or from quantized values.",
        .corrections = {{.mistake = WrongScale{{line.scale}, {line.offset}}}}};
  }
  return std::nullopt;
}

// Whether the test side has the same indices, reordered only among places whose values are equal, as TopK may do.
bool differs_among_ties(const FailedSample& failure, const std::string& indices, const NamedTensor& values,
                        const MatchRule& rule) {
  const Tensor& expected = at(failure.reference, indices);
  const Tensor& got = at(failure.test, indices);
  const bool fits =
      is_float(values.tensor.dtype()) && values.tensor.shape() == expected.shape() && got.shape() == expected.shape();
  if (!fits || expected.shape().empty() || std::ranges::count(failure.failed, values.name) > 0) return false;
  const std::vector<double> scores = to_doubles(values.tensor);
  const std::vector<double> peaks =
      peak_of_each(values.tensor, Noise(rule.precision, failure.noise).of(values.name, values.tensor));
  const std::vector<double> ours = to_doubles(expected);
  const std::vector<double> theirs = to_doubles(got);
  const auto row = static_cast<size_t>(expected.shape().back());
  for (size_t first = 0, end = 1; first < scores.size(); first = end++) {
    while (end % row != 0 && std::abs(scores[end] - scores[end - 1]) <= policy::tie_in_noise * peaks[end]) ++end;
    if (!std::ranges::is_permutation(std::span(ours).subspan(first, end - first),
                                     std::span(theirs).subspan(first, end - first)))
      return false;
  }
  return true;
}

std::optional<ProvedCause> ties_cause(const std::vector<FailedSample>& failures, const std::string& output,
                                      const MatchRule& rule) {
  for (const NamedTensor& values : failures.front().reference) {
    const auto holds = [&](const FailedSample& each) {
      const Tensor* own = find(each.reference, values.name);
      const Tensor* indices = find(each.reference, output);
      return own != nullptr && indices != nullptr && !is_float(indices->dtype()) &&
             differs_among_ties(each, output, {values.name, *own}, rule);
    };
    if (!std::ranges::all_of(failures, holds)) continue;
    return ProvedCause{
        CauseKind::ties,
        fmt::format("the indices differ only among places where '{}' is equal within the noise", values.name),
        fmt::format("Either order is right. Compare the values alone with --ignore-output {}.", output)};
  }
  return std::nullopt;
}

// Whether the failed outputs of one side can all be stored in the narrow type without loss.
bool lies_on_grid(const std::vector<FailedSample>& failures, Tensors FailedSample::* side, DType narrow) {
  std::set<double> distinct;
  for (const FailedSample& each : failures) {
    for (const std::string& name : each.failed) {
      const Tensor& tensor = at(each.*side, name);
      if (!is_float(tensor.dtype()) || statistics(tensor, astype(tensor, narrow)).max_abs_error > 0) return false;
      for (size_t i = 0; i < tensor.size() && distinct.size() < policy::fewest_values_that_vary; ++i) {
        if (const double value = item(tensor, i); std::isfinite(value)) distinct.insert(value);
      }
    }
  }
  return distinct.size() >= policy::fewest_values_that_vary || side == &FailedSample::reference;
}

}  // namespace

std::vector<ProvedCause> output_causes(const std::vector<FailedSample>& failures, const MatchRule& rule) {
  std::vector<ProvedCause> causes;
  std::vector<std::string> moves;
  std::vector<std::string> moved;
  std::vector<PortCorrection> returns;
  for (const std::string& output : failed_outputs(failures)) {
    const Observations observations = observe(failures, output, rule);
    if (const auto place = found_elsewhere(failures, output, observations, rule)) {
      moves.push_back(fmt::format("'{}' is in the place of '{}'", output, *place));
      moved.push_back(output);
      returns.push_back({.port = output, .mistake = WrongPort{*place}});
      continue;
    }
    auto cause = is_float(observations.front().reference.dtype()) ? std::nullopt : ties_cause(failures, output, rule);
    if (!cause) cause = layout_cause(observations, rule);
    if (!cause) cause = scale_cause(observations, rule);
    if (!cause) cause = activation_cause(observations, rule);
    if (!cause) continue;
    cause->evidence = fmt::format("in '{}', {}", output, cause->evidence);
    cause->outputs = {output};
    for (PortCorrection& correction : cause->corrections) {
      correction.port = output;
      correction.shape = observations.front().reference.shape();
    }
    causes.push_back(*cause);
  }
  if (!moved.empty()) {
    causes.insert(causes.begin(),
                  {CauseKind::output_order, "the values are right, but on the test side " + join(moves, ", "),
                   "Bind the outputs by name, or pair them with --map.", moved, "", returns});
  }
  return causes;
}

std::vector<ProvedCause> shape_causes(const std::vector<FailedSample>& failures, const MatchRule& rule) {
  std::vector<ProvedCause> causes;
  for (const std::string& output : failed_outputs(failures)) {
    for (const auto& [reference, test, noise] : observe(failures, output, rule)) {
      if (reference.shape() == test.shape()) continue;
      const bool same_values = reference.size() == test.size() &&
                               error_ratio({reference, test.reshape(reference.shape()), noise}) <= rule.limit();
      causes.push_back(
          {CauseKind::shape,
           fmt::format("'{}' is {} on the test side and {} on the reference{}", output, shape_text(test.shape()),
                       shape_text(reference.shape()), same_values ? ", with the same values in the same order" : ""),
           same_values ? "Reshape it." : "Look at padding, rounding of sizes, and sizes that were fixed at export.",
           {output}});
      break;
    }
  }
  return causes;
}

std::optional<ProvedCause> narrow_grid_cause(const std::vector<FailedSample>& failures, const MatchRule& rule,
                                             const NoiseAt& noise_at) {
  for (const DType narrow : {DType::bfloat16, DType::float16}) {
    const MatchRule lower{.precision = precision_of(narrow), .quantized = rule.quantized};
    if (lower.precision <= rule.precision || !lies_on_grid(failures, &FailedSample::test, narrow) ||
        lies_on_grid(failures, &FailedSample::reference, narrow))
      continue;
    double worst = 0;
    for (const FailedSample& each : failures) {
      Noise noise = noise_at(each, lower.precision);
      worst = std::max(worst, worst_ratio(each.reference, each.test, noise, lower));
    }
    if (worst > lower.limit()) continue;
    const std::string_view name = to_string(lower.precision);
    return ProvedCause{
        CauseKind::reduced_precision,
        fmt::format(
            "every value of the test side can be held in {0}, and the error is {1} x what {0} rounding explains", name,
            ratio_text(worst)),
        fmt::format("Make the runtime compute in {}, or allow it with --precision {}.", to_string(rule.precision),
                    name),
        failed_outputs(failures)};
  }
  return std::nullopt;
}

}  // namespace twinrun
