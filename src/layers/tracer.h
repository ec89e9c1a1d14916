// Runs a model so that its nodes' results can be seen.
#pragma once

#include "layers/graph_trace.h"
#include "verdict/perturber.h"

namespace twinrun {

// A side that may be looked into.
struct TraceSource {
  ModelOnBackend side;
  bool gives_layers = false;  // A run has returned inner tensors, which is the only way in which a program shows that.

  // PyTorch computes on quantized weights in the very calls that it shows, as long as nothing has compiled them.
  bool runs_its_calls = false;

  Runner* loaded = nullptr;  // PyTorch and llama.cpp need no second load to show what is inside.

  static TraceSource of(Runner& runner);
  // Whether a Tracer can be made for it.
  bool can_trace() const;
  // Whether, as a reference, it can be run on another side's tensors and with noise.
  bool takes_substitutes() const;
};

class Tracer {
 public:
  // A reference is set up to take substitutes and noise, if it can. A test side runs on its own kernels.
  Tracer(const TraceSource& source, bool is_reference, const Settings& settings);

  // Each node reads a substitute, where there is one, in place of the tensor of that name. The trace still has what
  // the nodes computed, so each result then shows what one layer does alone. If some tensors are `wanted`,
  // it may lack the values of the others.
  Trace run(const Tensors& inputs, const Tensors& substitutes = {}, const std::optional<Rounding>& rounding = {},
            const std::vector<std::string>& wanted = {});

  // A substitute takes the type that its tensor has had in a run. This gives those of a run that was made elsewhere.
  void know_types(const Tensors& values);

 private:
  Trace run_graph(const GraphOutline& outline, const Tensors& inputs, const Tensors& substitutes,
                  const std::optional<Rounding>& rounding);

  ModelOnBackend side_;
  const Settings& settings_;
  bool records_calls_ = false;
  std::optional<Runner> runner_;
  Runner* borrowed_ = nullptr;

  // An ONNX model is rebuilt whenever other tensors, or other shapes, are fed in.
  std::optional<GraphOutline> outline_;
  std::map<std::string, DType> types_;
  std::map<std::string, Shape> fed_shapes_;
  ModelOnBackend rebuilt_;
  std::optional<Perturber> perturber_;
};

}  // namespace twinrun
