// Looks inside two models that only show their tensors, for the check `nodes`, for locate and for --layers.
#pragma once

#include "traces/trace_alignment.h"

namespace twinrun {

struct LayerFault {
  Culprit culprit;           // Its `kind` stays empty.
  std::string summary;       // What is wrong, as a clause.
  bool is_kernel = false;    // The layer is right when the runtime does not optimise.
  bool has_weights = false;  // Its fault is then its own, even if other layers come from the same line of the source.
  double effect = 0;         // The relative error that this fault alone gives an output.
  bool is_harmful = true;    // Without it the outputs would be closer, which is not so with a corrected bias.
};

struct TraceReport {
  std::vector<Layer> layers;
  std::vector<LayerFault> faults;       // Those that cost the outputs most come first.
  std::vector<std::string> overflowed;  // The layers whose biases overflowed, if that costs too little to be a fault.
  std::vector<std::string> lesser;      // Steps that are off, and cost too little to be a fault, as in "'a' (3%)".
  size_t steps = 0;
  size_t sound_steps = 0;
  // The layers with weights, and those of them that lie in steps small enough to be judged.
  size_t weighted_layers = 0;
  size_t checked_layers = 0;
  double output_error = 0;  // The largest relative error of an output, in the traced run.
  std::string costliest;    // The layers whose own error is largest, as in "'a' (3%), 'b' (1%)".
  bool is_proved = false;   // Each step was run alone. If not, only the first place that differs is known.
  size_t runs = 0;

  bool has_checked_most() const;
};

struct TraceTask {
  const Runner& reference;
  const Runner& test;
  const Tensors& inputs;
  std::vector<Pair> outputs;
  MatchRule rule;
  bool real_inputs =
      true;  // Clipping is a fault only then, since random inputs need not lie within a calibrated range.
  const Settings& settings;
};

// Both sides must be ones that can_trace() accepts. Their runners may be closed.
TraceReport report_on_traces(const TraceTask& task);
// The same for tensors that were saved.
TraceReport report_on_saved_traces(const AlignmentTask& task);

}  // namespace twinrun
