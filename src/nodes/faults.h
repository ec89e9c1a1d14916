// The check `nodes`: finds the steps of a model below fp32 that are off by more than their own rounding. The noise of a
// whole network hides such a fault, and that of one step does not. docs/nodes.md gives the method.
#pragma once

#include "nodes/steps.h"
#include "verdict/pairing.h"

namespace twinrun {

enum class NodeFaultKind {
  conversion,  // The test model computes something else than the reference model does.
  clipping,    // A quantization range cuts off a large part of the values.
  overflow,    // An fp16 tensor leaves the range of its type.
  kernel,      // The test side's runtime computes the test model wrongly.
};

struct NodeFault {
  NodeFaultKind kind = NodeFaultKind::conversion;
  GraphStep step;
  std::string detail;              // What is wrong, as a sentence without its full stop.
  bool is_underflow = false;       // For the kind `overflow`: the values are too small, not too large.
  bool has_symptom = false;        // `detail` says what is wrong, and not only by how much.
  double effect = 0;               // The relative error that this fault alone gives an output.
  double share = 0;                // That error as a share of the output's whole error.
  Tensors inputs;                  // What the step was run on.
  graph::NodeSet reference_nodes;  // The same step in the reference model.
  std::optional<size_t> lacking;   // The activation that this begins with, if the test model has none there.
};

struct NodeFindings {
  std::vector<NodeFault> faults;  // Those that cost the outputs most come first.
  std::vector<GraphStep> steps;   // All that were judged.
  std::vector<std::string> notes;
  bool is_judged = true;    // If not, so many layers differ that no one of them can be called the fault.
  bool is_complete = true;  // Every step could be judged alone.
};

// Holds a converted model against its original. Both traces are from a trusted runtime. Clipping counts as a fault only
// with `real_inputs`, since random ones need not lie within any calibrated range.
NodeFindings check_conversion(const Trace& reference, const Trace& test, const std::vector<Pair>& outputs,
                              Precision precision, bool real_inputs, const Settings& settings);

// Holds a runtime against a trusted one, on the same model. `outputs` are those that the runtime gave for the sample.
// A fault's effect is weighed against their error, or against `conversion_error` if that is larger.
NodeFindings check_kernels(const Trace& trusted, const ModelOnBackend& runtime, const Tensors& outputs,
                           double conversion_error, Precision precision, const Settings& settings);

// Finds the fp16 tensors that overflow or underflow so that an output changes. CPU runtimes hide that, because they
// compute fp16 nodes in fp32 and pass the results on unrounded.
std::vector<NodeFault> find_hidden_overflows(const Trace& trace, const std::vector<std::string>& outputs);

struct StepCost {
  std::string tensor;
  std::string counterpart;
  double effect = 0;  // The relative error that this step's rounding alone gives an output.
};

// The sound steps whose rounding costs the outputs most, costliest first.
std::vector<StepCost> costliest_steps(const Trace& reference, std::vector<GraphStep> steps,
                                      const std::vector<std::string>& outputs);

// What to do about a node whose result leaves the range of fp16.
std::string overflow_advice(const graph::Model& model, size_t node);

}  // namespace twinrun
