// Measures what each step that is off does to the outputs, and keeps those that matter.
#pragma once

#include "traces/trace_alignment.h"

namespace twinrun {

enum class StepFaultKind {
  wrong,       // It is off by more than its own rounding.
  clipping,    // Its range cuts off a large part of the values.
  overflowed,  // Some of its biases did not fit an int32.
};

struct FaultyStep {
  const TraceStep* step = nullptr;
  StepFaultKind kind = StepFaultKind::wrong;
  Clipping clipping;
  double effect = 0;        // The relative error that this fault alone gives an output.
  double output_ratio = 0;  // That error as a multiple of the output's noise.
  bool is_harmful = true;   // With it, the reference's outputs come closer to the test side's.
};

struct StepEffects {
  std::vector<FaultyStep> faults;            // Those that cost the outputs most come first.
  std::vector<FaultyStep> slight_overflows;  // Together they give the smaller part of the outputs' error.
  std::vector<FaultyStep> lesser;  // These are off too, and move an output, but by less than the conversion does.
  double output_error = 0;         // The largest relative error of an output, in the test side's trace.
};

// Clipping is a fault only with `real_inputs`, since random ones need not lie within any calibrated range.
StepEffects weigh_steps(const std::vector<TraceStep>& steps, const AlignmentTask& task, Tracer& reference,
                        const Tensors& inputs, bool real_inputs);

}  // namespace twinrun
