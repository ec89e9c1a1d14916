// What the judged layers of a sample add up to: faults, rows for --layers, and whether they prove the model sound.
#pragma once

#include "graph/cut.h"
#include "layers/effects.h"
#include "verdict/causes.h"

namespace twinrun {

// What is kept of a layer once its tensors are gone. The nodes are places in ONNX graphs, and empty for other formats.
struct JudgedLayer {
  std::string tensor;
  std::string counterpart;
  graph::NodeSet nodes;
  graph::NodeSet reference_nodes;
  bool is_quantized = false;
  bool is_conversion = false;  // It was held against another model, and not against its own on a trusted runtime.
  double ratio = 0;
  bool fails = false;
  std::vector<size_t> traced_nodes;  // Its places in the test side's trace.
  std::string node;                  // The name of the last of those.
  double limit = 0;                  // Of `ratio`.
};

struct LayerFault {
  LayerFaultKind kind = LayerFaultKind::wrong;
  JudgedLayer layer;
  Culprit culprit;           // Its `kind` stays empty.
  std::string summary;       // What is wrong, as a clause.
  double effect = 0;         // The relative error that this fault alone gives an output.
  double share = 0;          // That error as a share of the output's whole error.
  bool has_symptom = false;  // The summary says what is wrong, and not only by how much.
  bool is_narrow = true;     // The layer has few nodes. If not, only the first of them is named.
  bool is_kernel = false;    // The layer is right when the runtime does not optimise.
  bool has_weights = false;  // Its fault is then its own, even if other layers come from the same line of the source.
  bool is_harmful = true;    // Without it the outputs would be closer, which is not so with a corrected bias.
  bool may_be_correction = false;
  bool spans_weights = false;  // The layer has several nodes with weights, and its results cannot tell them apart.
  bool names_mistake = false;  // The summary says what the converter did, which no layer's results can.
  bool is_omission = false;    // A layer or a bias of the reference is missing.
  bool is_underflow = false;   // For the kind `overflow`: the values are too small, not too large.

  // What it takes to run a layer of an ONNX model again. `result` has the model's own type.
  Tensors inputs;
  Tensor result;
  Tensor expected;
  double allowed = 0;  // The largest sound error, in L2.
};

struct LayerReport {
  std::string sample;
  std::vector<Layer> rows;
  std::vector<JudgedLayer> layers;
  std::vector<LayerFault> faults;  // Those that cost the outputs most come first.
  // For the cause `lossy`, the sound layers whose rounding costs most, in that order. For `calibration`, all layers
  // whose ranges are far from their values.
  std::vector<JudgedLayer> costs;
  std::vector<ProvedCause> causes;
  std::vector<std::string> notes;
  std::string gap;            // Why the want of faults proves nothing, as a clause. Empty if it does.
  double output_error = 0;    // The largest relative error of an output, in the traced run.
  bool has_lesser = false;    // Some layers are off, and cost too little on this sample to be faults.
  bool has_clipping = false;  // Some range cuts off much of the values.
  bool has_idle = false;      // Some weights met only zeros on it.
  bool is_proved = false;     // Each layer was run alone. If not, only the first place that differs is known.
  size_t runs = 0;

  // For an ONNX test model, what locate and fix need to cut it.
  ModelOnBackend reference;
  ModelOnBackend trusted;  // The test model on a runtime that does not optimise.
  ModelOnBackend test;
  Precision precision = Precision::fp16;
};

struct ReportOptions {
  bool real_inputs = true;
  // The test side's outputs, if they mismatch. Sound layers then get the cause `lossy`, if they explain that error.
  const Tensors* failed_outputs = nullptr;
  // What the file itself shows to be wrong with a layer, as a clause. It goes before what the results suggest.
  std::function<std::string(const LayerPair&)> flaw_of;
  // The largest magnitude of each of the reference's tensors, over the samples. Without it no range is called too wide.
  std::function<std::map<std::string, double>()> peaks;
};

// The description, with the file and the line if they are known.
std::string place_text(const std::string& description, const std::optional<Source>& source);

// As in "This alone moves an output by 3%."
std::string effect_text(double effect);
// `meter` must be that of these layers.
LayerReport report_on(const TracePair& traces, const AlignedTraces& aligned, EffectMeter& meter,
                      const ReportOptions& options);
// For tensors that were saved, and for a reference that cannot be run on another side's.
LayerReport report_on_saved_traces(const TracePair& task);

}  // namespace twinrun
