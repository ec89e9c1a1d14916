#include "passes/precisions.h"

#include <algorithm>

namespace twinrun {

MatchRule Precisions::rule(const Criteria& criteria, std::optional<Precision> lowered) const {
  MatchRule rule{.precision = std::max(reference.floats, test.floats),
                 .quantized = reference.quantized || perturbs_test,
                 .criteria = criteria};
  // The type of the weights counts only if the two models store them differently: otherwise they are the same numbers.
  // In a quantized model, int8 is already covered by the quantization noise.
  const Precision weights = std::max(reference.weights, test.weights);
  if (reference.weights != test.weights && (weights != Precision::int8 || !rule.quantized))
    rule.precision = std::max(rule.precision, weights);
  if (test.quantized && !rule.quantized) rule.precision = std::max(rule.precision, Precision::int8);
  for (const auto& other : {reference_lowered, criteria.precision, lowered}) {
    if (other && (other != Precision::int8 || !rule.quantized)) rule.precision = std::max(rule.precision, *other);
  }
  return rule;
}

MatchRule Precisions::rerun_rule(const Criteria& criteria) const {
  // --precision allows the runtime to lower the precision, which it does not do in this run. With two models it also
  // allows the error of the conversion, so there it still applies.
  Criteria strict = criteria;
  if (same_model) strict.precision.reset();
  return rule(strict, rerun_lowered);
}

Conversion Precisions::conversion(const MatchRule& rule) const {
  Conversion found;
  const std::optional<Precision> allowed = rule.criteria.precision;
  for (const std::optional<Precision> each :
       {std::optional(reference.floats), std::optional(test.floats), std::optional(rule.precision), reference_lowered,
        has_rerun ? rerun_lowered : test_lowered}) {
    if (each && !is_integer(*each)) found.floats = std::max(found.floats, *each);
  }
  // Integers that the reference has too are in its own runs already.
  const bool adds_integers = only_test_is_quantized() || (allowed == Precision::int8 && !reference.quantized);
  if (adds_integers || is_integer(rule.precision)) found.weights = std::max(rule.precision, Precision::int8);
  found.has_int8_operands = adds_integers;
  return found;
}

bool Precisions::is_unasked(const Criteria& criteria, std::optional<Precision> lowered) const {
  return !lowering_asked && lowered > rule(criteria, std::nullopt).precision;
}

}  // namespace twinrun
