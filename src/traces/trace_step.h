// Holds one step of a converted model against the same step of the reference, and against its own rounding.
#pragma once

#include "traces/likeness.h"
#include "verdict/judge.h"

namespace twinrun {

// The layers that compute one tensor with a counterpart from the nearest other such tensors, on both sides.
struct TraceStep {
  std::string tensor;
  Likeness counterpart;
  bool is_output = false;
  std::vector<size_t> layers;
  std::vector<size_t> reference_layers;
  // The paired tensors that it starts from, on each side.
  std::vector<std::string> starts;
  std::vector<std::string> reference_starts;
  Tensor got;       // In the reference's layout.
  Tensor expected;  // Clipped to the range that the test side quantizes to.
  double size = 0;  // This and the next are L2 norms.
  double error = 0;
  double ratio = 0;  // The error as a multiple of what the step's own rounding explains.
  double limit = 0;
  double clipped_error = 0;  // What its range costs, relative to its size.
  bool is_copy = false;      // It only repeats an earlier tensor that is off, in another shape or on another grid.
  bool clips_much = false;   // Its range does, on what the reference computes from the test side's tensors.
  // What the channels whose bias overflowed are off by, which `expected` includes. Absent if that is within rounding.
  std::optional<Tensor> overflow;

  bool fails() const { return !(ratio <= limit); }
};

// What the range of a step's result does to some values.
struct Clipping {
  Tensor within;
  double share = 0;  // Of the values that are not zero, those outside the range.
  double error = 0;  // What that costs, relative to the values' norm.
  double largest_cut = 0;

  // More than a quantizer would on purpose.
  bool is_much() const;
};

// `values` are in the reference's layout. They stay as they are if the step's result is not quantized.
Clipping clipping_of(const TraceStep& step, const Tensor& values, const LayerTrace& test);

// How far a tensor moved in a perturbed run.
struct Movement {
  double l2 = 0;
  double peak = 0;
};
using Movements = std::map<std::string, Movement>;

// Widens the movements of those tensors to what lies between the two traces.
void add_movements(Movements& movements, const LayerTrace& plain, const LayerTrace& moved,
                   const std::vector<std::string>& tensors);

// What explains a step's error. The movements are by the reference's names.
struct StepNoise {
  Precision precision = Precision::fp32;  // Of the perturbed runs.
  Movements by_rounding;
  Movements by_inputs;          // When each quantized input moves within its step.
  bool shares_weights = false;  // Both sides read the same weights, so quantizing them explains nothing.
};

// Fills in the step's figures. Its names, its layers and `got` must be set. `expected` is null if the reference has no
// such tensor.
void measure_step(TraceStep& step, const Tensor* expected, const LayerTrace& reference, const LayerTrace& test,
                  const StepNoise& noise, const MatchRule& rule);

// The step that this one starts from, if that is its only start and stands for the same tensor of the reference.
const TraceStep* same_tensor_before(const TraceStep& step, const std::vector<TraceStep>& steps);

}  // namespace twinrun
