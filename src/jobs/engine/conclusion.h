// From checks to a comparison's verdict, scope and headline. compare and diff share it.
#pragma once

#include "jobs/engine/side.h"
#include "jobs/engine/tally.h"

namespace twinrun {

// What decides the precision that a test side is judged at.
struct Precisions {
  OwnPrecision reference;
  OwnPrecision test;
  bool same_model = true;
  std::optional<Precision> reference_lowered;  // What each runtime computes in, if that is lower than its model.
  std::optional<Precision> test_lowered;
  std::optional<Precision> rerun_lowered;  // The same for the second run, if there is one.
  bool has_rerun = false;
  bool lowering_asked = false;  // The test side's spec set its precision.

  // `lowered` is that of the run to be judged.
  Rule rule(const Criteria& criteria, std::optional<Precision> lowered) const;
  Rule rerun_rule(const Criteria& criteria) const;
  // Whether the noise has to be measured on the test model, whose steps the reference's model lacks.
  bool only_test_is_quantized() const { return test.quantized && !reference.quantized; }
};

void add_check(Comparison& comparison, const Tally& tally);
void set_scope(Comparison& comparison, bool same_model);
// Sets the verdict and the headline from the checks and the error.
void conclude(Comparison& comparison, const Precisions& precisions, const Criteria& criteria, size_t samples);
Verdict overall_verdict(const std::vector<Comparison>& comparisons);

}  // namespace twinrun
