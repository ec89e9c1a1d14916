// From the checks of a comparison to its verdict, scope and headline. compare and diff share this.
#pragma once

#include "comparison/check_accumulator.h"
#include "execution/runner.h"

namespace twinrun {

// Everything that decides which precision a test side is judged at.
struct Precisions {
  OwnPrecision reference;
  OwnPrecision test;
  bool same_model = true;
  // What each runtime computes in, where that is lower than its model prescribes.
  std::optional<Precision> reference_lowered;
  std::optional<Precision> test_lowered;
  std::optional<Precision> rerun_lowered;  // The same for the test side's second run, at full precision.
  bool has_rerun = false;
  bool lowering_asked = false;  // The user set the precision in the test side's spec.

  // The rule for a run that computes in `lowered`, or in the models' own precision if that is absent.
  MatchRule rule(const Criteria& criteria, std::optional<Precision> lowered) const;
  MatchRule rerun_rule(const Criteria& criteria) const;
  // If so, the noise is measured on the test model, because only that has the quantization steps.
  bool only_test_is_quantized() const { return test.quantized && !reference.quantized; }
};

// What differs between the two sides, and so what the verdict says something about.
enum class Scope { optimizer, runtime, export_only, export_and_runtime, tensors };

// `test` are the capabilities of the test side's back end.
Scope scope_of(const Comparison& comparison, bool same_model, const Capabilities& test);

// Adds the check's result and its notes, unless it saw no sample.
void add_check(Comparison& comparison, const CheckAccumulator& accumulator);
// The result of a check that was added. Null if there is none of that kind.
const Check* result_of(const Comparison& comparison, CheckKind kind);

std::string stated_bound_note(const std::string& obstacle);

// Sets the verdict, the scope and the headline from the checks and the error.
void conclude(Comparison& comparison, Scope scope, const Precisions& precisions, const Capabilities& test,
              const Criteria& criteria, size_t samples);
// The notes, and what stayed unreached, for a job that reports the verdict without the comparison itself.
std::vector<std::string> caveats_of(const Comparison& comparison);
Verdict overall_verdict(const std::vector<Comparison>& comparisons);

}  // namespace twinrun
