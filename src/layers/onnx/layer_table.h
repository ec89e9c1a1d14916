// The rows of --layers for an ONNX test model.
#pragma once

#include "data/samples.h"
#include "layers/onnx/agreement.h"
#include "twinrun/result.h"

namespace twinrun {

// Both sides have the same model. Only one sample's tensors are held at a time.
std::vector<Layer> layers_on_two_runtimes(const GraphPair& sides, const Samples& samples, const Settings& settings);
// The test model's layers, aligned by value with the reference model's on one sample.
std::vector<Layer> aligned_layers(const GraphPair& models, const Tensors& inputs, const Settings& settings);

}  // namespace twinrun
