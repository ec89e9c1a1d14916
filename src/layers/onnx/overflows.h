// Finds the fp16 tensors whose values leave the range of the type, at either end.
#pragma once

#include "layers/report.h"

namespace twinrun {

// Those that change one of the `outputs`. CPU runtimes hide that, because they compute fp16 nodes in fp32 and pass the
// results on unrounded. `values` are all the tensors of one run of `side`.
std::vector<LayerFault> find_hidden_overflows(const ModelOnBackend& side, const Tensors& values,
                                              const std::vector<std::string>& outputs);
// What to do about a node whose result leaves the range of fp16.
std::string overflow_advice(const graph::Model& model, size_t node);

}  // namespace twinrun
