#pragma once

#include "execution/runner.h"

namespace twinrun {

// Runs an ONNX side with every inner tensor exposed.
class Recorder {
 public:
  explicit Recorder(const ModelOnBackend& side);

  // The model's inputs, under its own names and types, and then every tensor that it makes.
  Tensors run(const Tensors& inputs);

 private:
  Runner runner_;
};

// `side` with every inner tensor exposed.
ModelOnBackend expose_all(const ModelOnBackend& side);

}  // namespace twinrun
