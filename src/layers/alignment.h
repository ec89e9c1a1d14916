// Pairs the tensors of two traces by their values, and judges each layer between them.
#pragma once

#include "layers/layer_pair.h"
#include "layers/stages.h"
#include "verdict/pairing.h"

namespace twinrun {

// What the two sides computed from one sample.
struct TracePair {
  const Trace& reference;  // From a plain run.
  const Trace& test;
  std::vector<Pair> outputs;
  MatchRule rule;
  bool same_model = false;
  uint64_t seed = 0;
  Anchors anchors;
};

// Runs the reference again on that sample, as Tracer::run does.
using Rerun = std::function<Trace(const Tensors& substitutes, const std::optional<Rounding>& rounding,
                                  const std::vector<std::string>& wanted)>;

struct AlignedTraces {
  Trace reference;                // As the layers saw it.
  std::vector<LayerPair> layers;  // In the order of the test side's nodes.
};

// The precision of the perturbed runs. Quantization that the test side's trace describes is added to their noise, and
// any other is done in them.
Precision noise_precision(const TracePair& task);
// A layer for each pair of outputs, not yet delimited or judged.
std::vector<LayerPair> output_layers(const TracePair& task);
// Runs the reference on the test side's own tensors. Each layer then has the same inputs on both sides, so its error is
// its own, and the test side needs to run no cut.
AlignedTraces align_by_substitution(const TracePair& task, const Rerun& rerun);
// For a reference that only shows its tensors. A layer then has the error of all before it, and is held against the
// stated bound. Only pairs that agree become layers, besides the outputs and those with one name on both sides.
AlignedTraces align_as_they_are(const TracePair& task);

}  // namespace twinrun
