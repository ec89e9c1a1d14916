// Holds one layer of a test side against the same layer of the reference, and against its own rounding.
#pragma once

#include "layers/likeness.h"
#include "verdict/judge.h"

namespace twinrun {

// A layer: the nodes that compute one tensor with a counterpart from the nearest other such tensors, on both sides. It
// is most often one node, a Q/DQ pair, or the few nodes that a converter has fused or split.
struct LayerPair {
  std::string tensor;
  Likeness counterpart;
  bool is_output = false;
  std::vector<size_t> nodes;
  std::vector<size_t> reference_nodes;
  // The paired tensors that it starts from, on each side.
  std::vector<std::string> starts;
  std::vector<std::string> reference_starts;

  Tensor got;       // In the reference's layout.
  Tensor expected;  // Clipped to the range that the test side quantizes to.
  // L2 norms: of `expected`, of `got` - `expected`, and of what the layer's own rounding explains.
  double size = 0;
  double error = 0;
  double noise = 0;
  double ratio = 0;  // The error as a multiple of the noise, by whichever measure gives most.
  double limit = 0;
  bool is_quantized = false;
  bool is_copy = false;       // It only repeats an earlier tensor that is off, in another shape or on another grid.
  bool clips_much = false;    // Its range does, on what the reference computes from the test side's tensors.
  bool clips_inside = false;  // So does the range of a tensor that only the test side has.
  // How many steps a node inside it that is only meant to round has moved the values by, if that is more than one.
  double inner_error = 0;
  // What the channels whose bias overflowed are off by, which `expected` includes. Absent if that is within rounding.
  std::optional<Tensor> overflow;

  bool fails() const { return !(ratio <= limit); }
  // One random draw can be far too small for a layer with few results, so more are made while it is near its limit.
  bool wants_more_noise() const;
};

// What the range of a layer's result does to some values.
struct Clipping {
  Tensor within;
  double share = 0;  // Of the values that are not zero, those outside the range.
  double error = 0;  // What that costs, relative to the values' norm.
  double largest_cut = 0;

  // More than a quantizer would on purpose.
  bool is_much() const;
};

// `values` are in the reference's layout. They stay as they are if the layer's result is not quantized.
Clipping clipping_of(const LayerPair& layer, const Tensor& values, const Trace& test);

// The same values, also rounded to the steps of that range.
Tensor on_grid_of(const LayerPair& layer, const Tensor& values, const Trace& test);

// The step of that range at each element of the result. Empty if it has no range.
std::vector<float> steps_of(const LayerPair& layer, const Trace& test);

// How far a tensor moved in a perturbed run.
struct Movement {
  double l2 = 0;
  double peak = 0;
  double sum = 0;  // Of the magnitudes in a sample. A few huge channels do not dominate it.
};
using Movements = std::map<std::string, Movement>;

// Widens the movements of those tensors to what lies between the two traces.
void add_movements(Movements& movements, const Trace& plain, const Trace& moved,
                   const std::vector<std::string>& tensors);

// What explains a layer's error. The movements are by the reference's names.
struct LayerNoise {
  Precision precision = Precision::fp32;  // Of the perturbed runs.
  Movements by_rounding;
  Movements by_inputs;   // When each quantized input moves within its layer.
  Movements by_weights;  // When the weights are really rounded. It is measured only for layers that fail without it.
  // Both sides run one model. Quantizing its weights then explains nothing, and the perturbed runs have its own steps.
  bool same_model = false;

  void forget(const std::string& tensor) {
    by_rounding.erase(tensor);
    by_inputs.erase(tensor);
    by_weights.erase(tensor);
  }
};

// Fills in the layer's figures. Its names, its nodes and `got` must be set. `expected` is null if the reference has no
// such tensor.
void measure_layer(LayerPair& layer, const Tensor* expected, const Trace& reference, const Trace& test,
                   const LayerNoise& noise);

// The layer that this one starts from, if that is its only start and stands for the same tensor of the reference.
const LayerPair* same_tensor_before(const LayerPair& layer, const std::vector<LayerPair>& layers);

// Puts the layers in order, and gives each its nodes on both sides.
void delimit(std::vector<LayerPair>& layers, const Trace& reference, const Trace& test);
// How many of these nodes apply weights.
size_t count_weighted(const Trace& trace, const std::vector<size_t>& nodes);

}  // namespace twinrun
