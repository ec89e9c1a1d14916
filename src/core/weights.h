// The weights of one layer, in one layout for every format of model. python/twinrun/workers/weights.py has the same.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "twinrun/result.h"
#include "twinrun/tensor.h"

namespace twinrun {

enum class WeightRole {
  product,  // Of a convolution or a matrix product.
  table,    // Its rows are looked up, as an embedding's are.
  gains,    // One for each channel, as in a normalisation. They are a single row.
};

// A layer that has weights. A layer that runs several times is listed each time.
struct WeightedLayer {
  std::vector<std::string> nodes;  // The node that applies them comes last.
  std::string description;
  WeightRole role = WeightRole::product;
  std::optional<Source> source;
  Shape shape;  // Its rows and columns, if parts of it can be read. Otherwise empty.
};

// Every `step`th row from `first` up to `end`, and the first columns of those.
struct WeightPart {
  size_t first = 0;
  size_t end = 0;
  size_t step = 1;
  size_t columns = 0;
};

// All tensors are float32, and hold real numbers. Those that a layer lacks are empty.
struct LayerWeights {
  // A row for each output channel. Along it, the input channels follow each other, each with all its taps.
  Tensor values;
  std::string format;  // A name in the table of number formats, if twinrun knows it.
  Tensor scales;       // One for each row, or for each block of a row, which may be one value.
  Tensor bias;
  Tensor bias_steps;  // For a bias that is stored as integers.
  // What a batch normalisation after the layer multiplies each row by, and then adds. Converters fold these in.
  Tensor fold_factors;
  Tensor fold_shifts;
  // What a node before the layer multiplies each input channel by. SmoothQuant adds one, and divides the weights by it.
  Tensor input_factors;
  // For Q and K where the runtime rotates neighbouring channels. `values` has each head's rows in two halves, as most
  // of PyTorch's models do, and this says which of them each stored row is.
  Tensor stored_order;

  size_t rows() const { return static_cast<size_t>(values.shape().at(0)); }
  size_t columns() const { return static_cast<size_t>(values.shape().at(1)); }
};

}  // namespace twinrun
