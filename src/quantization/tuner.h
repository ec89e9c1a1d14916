// Tries a model with some of its layers back in float, and finds how few of them the gate needs.
#pragma once

#include "quantization/levels.h"
#include "quantization/probe.h"
#include "quantization/search.h"
#include "quantization/study.h"
#include "twinrun/quantize_result.h"

namespace twinrun {

// It holds on to the subject and the study.
class Tuner {
 public:
  // `watcher` is the subject on ONNX Runtime.
  Tuner(const Subject& subject, ModelOnBackend watcher, Study& study, Tensors timed_inputs, Progress progress);

  // Each choice is measured once, and adds a step.
  const Scorer& scorer_of(const Reverted& reverted);
  double drop(const Reverted& reverted, Weights part);

  // Nothing if only the float model holds the gate. `make_probe` is called only if layers have to be ranked.
  std::optional<Reverted> search(double max_drop, const std::function<Probe()>& make_probe);
  // Whether the held-out samples came to steer the search.
  bool used_all_samples() const { return used_all_samples_; }

  const std::vector<QuantizeStep>& steps() const { return steps_; }
  const std::map<size_t, double>& harms() const { return harms_; }

 private:
  Scorer score(const std::shared_ptr<Runner>& runner, graph::PrecisionPlan lowering);
  std::vector<size_t> rank(const Probe& probe);

  const Subject& subject_;
  ModelOnBackend watcher_;
  Study& study_;
  Tensors timed_inputs_;
  Progress progress_;
  std::map<Reverted, Scorer> scorers_;
  std::vector<QuantizeStep> steps_;
  std::map<size_t, double> harms_;
  bool used_all_samples_ = false;
};

}  // namespace twinrun
