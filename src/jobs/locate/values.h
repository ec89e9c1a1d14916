#pragma once

#include "jobs/engine/side.h"

namespace twinrun {

// Runs an ONNX side with every inner tensor exposed.
class Recorder {
 public:
  explicit Recorder(const Side& side);

  // The model's inputs, under its own names and types, and then every tensor that it makes.
  Tensors run(const Tensors& inputs);

 private:
  Runner runner_;
};

// `side` with every inner tensor exposed.
Side expose_all(const Side& side);

}  // namespace twinrun
