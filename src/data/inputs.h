// Turns the user's input options into samples that fit a model.
#pragma once

#include "data/samples.h"
#include "graph/model.h"

namespace twinrun {

// The inputs that a model declares, and its graph if it is an ONNX model.
struct Signature {
  std::vector<Port> ports;
  std::optional<graph::Model> model;
  bool is_converted = false;  // A converter may have changed the ports, so samples for the original are taken too.
};

// The samples are bound to the strictest signature that they fit, and get its input names. `signatures` may be empty.
Samples open_inputs(const InputOptions& options, const std::vector<Signature>& signatures, uint64_t seed);

}  // namespace twinrun
