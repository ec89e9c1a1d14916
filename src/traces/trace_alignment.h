// Pairs the tensors of two traces by their values, and judges each step between them.
#pragma once

#include "traces/trace_step.h"
#include "traces/tracer.h"
#include "verdict/pairing.h"

namespace twinrun {

struct TraceAlignment {
  LayerTrace reference;          // As the steps saw it.
  std::vector<TraceStep> steps;  // In the order of the test side's layers.
  size_t runs = 0;
};

struct AlignmentTask {
  const LayerTrace& reference;  // From a plain run.
  const LayerTrace& test;
  std::vector<Pair> outputs;
  MatchRule rule;
  bool same_model = false;
  uint64_t seed = 0;
};

// The precision of the perturbed runs. Quantization that the test side's trace describes is added to their noise, and
// any other is imitated in them.
Precision noise_precision(const AlignmentTask& task);

// Runs the reference on the test side's own tensors. Each step then has the same inputs on both sides, so its error is
// its own, and the test side needs to run no cut.
TraceAlignment align_by_substitution(const AlignmentTask& task, Tracer& reference, const Tensors& inputs);

// For a reference that only shows its tensors. A step then has the error of all before it, and is held against the
// stated bound. Only pairs that agree become steps, besides the outputs and those with one name on both sides.
TraceAlignment align_as_they_are(const AlignmentTask& task);

}  // namespace twinrun
