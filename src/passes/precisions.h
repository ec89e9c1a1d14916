// Everything that decides which precision a test side is judged at.
#pragma once

#include "execution/runner.h"
#include "verdict/judge.h"

namespace twinrun {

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
  // The noise is measured on the test model, because only that has the quantization steps. Where those cannot be read,
  // the reference is rounded to integers instead.
  bool perturbs_test = false;

  // The rule for a run that computes in `lowered`, or in the models' own precision if that is absent.
  MatchRule rule(const Criteria& criteria, std::optional<Precision> lowered) const;
  MatchRule rerun_rule(const Criteria& criteria) const;
  // What the yardstick rounds the reference to, for a run that is judged by this rule.
  Conversion conversion(const MatchRule& rule) const;
  // Whether a runtime chose that precision by itself, and nothing that the user said allows it.
  bool is_unasked(const Criteria& criteria, std::optional<Precision> lowered) const;
  bool only_test_is_quantized() const { return test.quantized && !reference.quantized; }
};

}  // namespace twinrun
