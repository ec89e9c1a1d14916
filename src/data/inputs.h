// From the user's input options to samples that fit a model.
#pragma once

#include "data/samples.h"
#include "graph/model.h"

namespace twinrun {

// What one side says about its inputs.
struct Signature {
  std::vector<Port> ports;
  std::optional<graph::Model> model;
};

// The samples are bound to the first signature that they fit, and have its names. There may be no signature at all.
Samples open_inputs(const InputOptions& options, const std::vector<Signature>& signatures, uint64_t seed);

}  // namespace twinrun
