// Says what is wrong in a layer that fails, as far as its results prove it.
#pragma once

#include "layers/layer_pair.h"

namespace twinrun {

// The clause for a layer whose weights are all off by that factor.
std::string gain_text(double gain, bool is_quantized);

// A clause such as "the per-channel scales are in reverse order". Empty if no wrong scale or bias gives these results.
// It needs the layer's tensors and figures only. With `names_weights`, the layer has exactly one set of weights.
std::string scale_or_bias_symptom(const LayerPair& layer, bool names_weights);
// Whether a shift of each channel explains the error, as another bias would.
bool is_only_shifted(const LayerPair& layer);
// Whether the error lies in these channels alone.
bool is_confined_to(const LayerPair& layer, size_t axis, const std::function<bool(size_t)>& is_among);

struct LayerSymptom {
  size_t reference_node = 0;  // Where the fault begins.
  std::string text;           // A clause, or nothing.
};

// A converter fuses several of the reference's nodes into one, so the layer's result is searched for signs of which.
LayerSymptom symptom_of(const LayerPair& layer, const Trace& reference, bool names_weights);

}  // namespace twinrun
