// The steps that turn a float model into an int8 or fp16 one.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "evaluation/preprocess/feeds.h"
#include "quantization/accuracy_evaluator.h"
#include "quantization/mixed_precision.h"
#include "quantization/tuner.h"
#include "twinrun/quantize.h"

namespace twinrun {

// Opens the float model on the back end that measures accuracy and speed. Throws unless it is an ONNX model and that
// back end can run the models that are made from it.
ModelOnBackend open_float_model(const Recipe& recipe, const QuantizeOptions& options);

// A Quantizer carries one model through the steps of quantization, and records each step's findings in the result.
// Call the steps in the order in which they are declared. The constructor's arguments must outlive it.
class Quantizer {
 public:
  Quantizer(const QuantizeOptions& options, const Plan& plan, const ModelOnBackend& original, QuantizeResult& result);

  // Prepares the graph, reads the files of levels and statistics, and settles the target precision.
  void prepare_model();
  void score_float_model();
  // Measures the ranges unless a file gave them, and saves them if the options ask for it.
  void calibrate(const std::string& model_sha256);
  // Reverts layers to fp32 until the accuracy gate holds, and sets the verdict if there is a gate.
  void choose_precisions();
  void write_files();
  // Times the converted model against the float one.
  void measure_speed();

 private:
  const graph::Model& model() const { return mixed_.side.onnx(); }
  ModelOnBackend fast_side() const;
  void check_new_opset() const;
  int64_t cache_release();
  void record_outcomes(Tuner& tuner);
  void mark_gate_inconclusive(double float_value);
  void record_gate(bool holds);
  std::string reason_for(size_t node, Precision level) const;
  void list_layers(const std::map<size_t, double>& sensitivities);

  const QuantizeOptions& options_;
  const Plan& plan_;
  const ModelOnBackend& original_;
  QuantizeResult& result_;
  SampleSource source_;
  const Feeder& feeder_;
  std::optional<double> max_drop_;
  MixedPrecisionModel mixed_;
  std::optional<AccuracyEvaluator> evaluator_;
  Tensors timed_inputs_;
  Reverted reverted_;
};

}  // namespace twinrun
