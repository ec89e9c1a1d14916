// Tries a model with some of its layers back in float, and finds how few of them the gate needs.
#pragma once

#include "quantization/accuracy_evaluator.h"
#include "quantization/mixed_precision.h"
#include "quantization/output_error.h"
#include "quantization/search.h"
#include "twinrun/quantize_result.h"

namespace twinrun {

// It holds on to the subject and the study.
class Tuner {
 public:
  // `watcher` is the subject on ONNX Runtime.
  Tuner(const MixedPrecisionModel& mixed, ModelOnBackend fast_side, AccuracyEvaluator& evaluator, Tensors timed_inputs,
        Progress progress);

  // Each choice is measured once, and adds a step.
  const Scorer& scorer_of(const Reverted& reverted);
  double drop(const Reverted& reverted, Weights subset);

  // Nothing if only the float model holds the gate. `make_probe` is called only if layers have to be ranked.
  std::optional<Reverted> search(double max_drop, const std::function<OutputErrorMeter()>& make_meter);
  // Whether the held-out samples came to steer the search.
  bool used_all_samples() const { return used_all_samples_; }

  const std::vector<QuantizeStep>& steps() const { return steps_; }
  const std::map<size_t, double>& sensitivities() const { return sensitivities_; }

 private:
  Scorer score(const std::shared_ptr<Runner>& runner, graph::PrecisionPlan precision_plan);
  std::vector<size_t> rank(const OutputErrorMeter& meter);

  const MixedPrecisionModel& mixed_;
  ModelOnBackend fast_side_;
  AccuracyEvaluator& evaluator_;
  Tensors timed_inputs_;
  Progress progress_;
  std::map<Reverted, Scorer> scorers_;
  std::vector<QuantizeStep> steps_;
  std::map<size_t, double> sensitivities_;
  bool used_all_samples_ = false;
};

}  // namespace twinrun
