// Accuracy-driven tuning: finds how few layers must be reverted to fp32 for the accuracy gate to hold.
#pragma once

#include "quantization/accuracy_evaluator.h"
#include "quantization/mixed_precision.h"
#include "quantization/output_error.h"
#include "quantization/search.h"
#include "twinrun/quantize_result.h"

namespace twinrun {

// A Tuner ranks the layers by sensitivity, and measures the model with different sets of them reverted. The model and
// the evaluator must outlive it.
class Tuner {
 public:
  // `fast_side` is the same graph as `mixed`, on a back end that loads models quickly.
  Tuner(const MixedPrecisionModel& mixed, ModelOnBackend fast_side, AccuracyEvaluator& evaluator, Tensors timed_inputs,
        Progress progress);

  // Each set of reverted layers is measured only once, which adds an entry to steps().
  const Scorer& scorer_of(const Reverted& reverted);
  double drop(const Reverted& reverted, Weights subset);

  // Returns nothing if the gate holds only when every layer is reverted. `make_meter` is called only if the layers have
  // to be ranked.
  std::optional<Reverted> search(double max_drop, const std::function<OutputErrorMeter()>& make_meter);
  // Whether the search had to be repeated on all samples, so that the held-out ones are not an independent test.
  bool used_all_samples() const { return used_all_samples_; }

  const std::vector<QuantizeStep>& steps() const { return steps_; }
  // For each node that was ranked, the output error when that node alone is converted.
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
