#include "diagnosis/causes/variants.h"

#include <algorithm>

#include "core/arrays.h"

namespace twinrun {
namespace {

// The largest relative error among the outputs that failed, up to 1.
double error_share(const FailedSample& failure, const Tensors& inputs, const Tensors& reference, const Tensors& test) {
  const Padding padding(inputs, false);
  double worst = 0;
  for (const std::string& name : failure.failed) {
    if (at(reference, name).shape() != at(test, name).shape()) return 1;
    const Statistics found =
        statistics(padding.removed_from(at(reference, name)), padding.removed_from(at(test, name)));
    if (found.nonfinite_unequal > 0) return 1;
    worst = std::max(worst, found.relative_l2());
  }
  return std::min(worst, 1.0);
}

}  // namespace

VariantOutcome try_variant(CheckRun& check_run, const FailedSample& failure, const Tensors& inputs, Runner* test) {
  Tensors expected;
  Tensors got;
  try {
    expected = check_run.reference->run(inputs);
    got = (test != nullptr ? *test : *check_run.test).run(inputs);
  } catch (const Error&) {
    return expected.empty() ? VariantOutcome::unknown : VariantOutcome::refused;
  }
  // Most variants are as wrong as the sample was, and that shows without measuring their noise.
  if (policy::cure_factor *
          error_share(failure, inputs, expected, as_reference_names(got, check_run.accumulator.pairing())) >
      error_share(failure, failure.sample.tensors, failure.reference, failure.test))
    return VariantOutcome::wrong;
  CheckAccumulator accumulator(CheckKind::other_shapes, check_run.accumulator.rule());
  Noise noise(accumulator.rule().precision, *check_run.perturber, inputs);
  noise.set_reference(expected);
  accumulator.add(0, {failure.sample.name, inputs}, expected, got, noise);
  const Verdict verdict = accumulator.finish().verdict;
  if (verdict == Verdict::inconclusive) return VariantOutcome::unknown;
  return verdict == Verdict::match ? VariantOutcome::right : VariantOutcome::wrong;
}

}  // namespace twinrun
