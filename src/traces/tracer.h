// Runs a model so that its layers' results can be seen.
#pragma once

#include "traces/layer_trace.h"
#include "verdict/perturber.h"

namespace twinrun {

// Whether a Tracer can be made for the runner's side. A program shows that only by returning inner tensors in a run.
bool can_trace(const Runner& runner);

class Tracer {
 public:
  // A reference is set up to take substitutes and noise, if it can. A test side runs on its own kernels.
  Tracer(const Runner& runner, const std::vector<Option>& overrides, bool is_reference, const Settings& settings);

  // Each layer reads a substitute, where there is one, in place of the tensor of that name. The trace still has what
  // the layers computed, so each result then shows what one step does alone.
  LayerTrace run(const Tensors& inputs, const Tensors& substitutes = {}, const std::optional<Rounding>& rounding = {});
  // Without this, run() takes inputs only.
  bool takes_substitutes() const { return takes_substitutes_; }

 private:
  enum class Kind { graph, calls, layers };

  LayerTrace run_graph(const Tensors& inputs, const Tensors& substitutes, const std::optional<Rounding>& rounding);

  ModelOnBackend side_;
  const Settings& settings_;
  Kind kind_ = Kind::layers;
  bool takes_substitutes_ = false;
  std::optional<Runner> runner_;
  // An ONNX model is rebuilt whenever other tensors are fed in.
  std::vector<std::string> fed_names_;
  ModelOnBackend rebuilt_;
  std::optional<Perturber> perturber_;
};

}  // namespace twinrun
