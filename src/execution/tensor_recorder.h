// Gets the value of every tensor inside an ONNX model, by making each one an output.
#pragma once

#include "execution/runner.h"

namespace twinrun {

// Runs an ONNX model on a back end with every inner tensor exposed.
class TensorRecorder {
 public:
  explicit TensorRecorder(const ModelOnBackend& side);

  // Returns the inputs, with the model's own names and types, and then every tensor that the model computes.
  Tensors run(const Tensors& inputs);

 private:
  Runner runner_;
};

// A copy of `side` whose model has every inner tensor as an extra output.
ModelOnBackend expose_all(const ModelOnBackend& side);

}  // namespace twinrun
