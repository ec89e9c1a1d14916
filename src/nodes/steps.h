// Runs every step of a model alone, on the reference's values, and holds its result against that step's own rounding.
// A step is the nodes that compute one tensor with a counterpart from the nearest other such tensors. It is most often
// one node, a Q/DQ pair, or the few nodes that a quantized layer has become.
#pragma once

#include "graph/cut.h"
#include "nodes/counterparts.h"

namespace twinrun {

struct GraphStep {
  std::string tensor;  // Its result, by the test model's name.
  std::string counterpart;
  graph::NodeSet nodes;  // Without those that only make constants.
  size_t layers = 0;     // How many of the nodes apply weights.
  bool is_quantized = false;
  bool is_conversion = false;  // Its result is a trusted runtime's, and is held against another model's.
  Tensor result;               // As the model stores it.
  Tensor got;                  // The real numbers that `result` stands for.
  Tensor expected;             // The reference's values, clipped to the range that the step quantizes to.
  // L2 norms: of `expected`, of `got` - `expected`, and of what the step's own rounding explains.
  double size = 0;
  double error = 0;
  double noise = 0;
  // The last two again, for the single element that is off most.
  double peak_error = 0;
  double peak_noise = 0;
  // For a float layer, the first two again as sums of magnitudes, which a few huge channels do not dominate.
  double summed_error = 0;
  double summed_noise = 0;
  double scale_error = 0;    // For a quantized layer, the part of `error` that a factor on the whole result explains.
  double clipped_share = 0;  // Of the reference's values that are not zero, those outside that range.
  double clipped_error = 0;  // What that clipping costs, relative to the values' norm.

  // The error as a multiple of the noise.
  double ratio() const;
  double limit() const;
  bool fails() const { return !(ratio() <= limit()); }
  // More than a quantizer would on purpose.
  bool clips_much() const;
};

struct StepTask {
  const Trace& reference;
  const Trace& test;       // The test model on a trusted runtime, which also measures the noise.
  ModelOnBackend runs_on;  // The back end whose results are judged, with the same nodes as `test` has.
  Precision precision;     // The rounding that float arithmetic is allowed.
  bool is_conversion;      // The models differ, so the error of quantizing the weights is allowed too.
  const Settings& settings;
};

struct StepResults {
  std::vector<GraphStep> steps;  // In the order of the graph.
  Tensors fed;                   // The tensors that the steps started from, by the test model's names.
  bool skipped_any = false;      // A step was left out because it is not continuous, as TopK is not.
  // For a conversion, every inner tensor. Unlike those of an ordinary run, they carry no error from earlier steps.
  Tensors values;
};

StepResults run_steps(const StepTask& task, const Counterparts& counterparts);

// The nodes that compute `tensor` from the nearest tensors for which `is_given` holds, without those of constants.
graph::NodeSet nodes_behind(const graph::Model& model, const std::string& tensor,
                            const std::function<bool(const std::string&)>& is_given);

}  // namespace twinrun
