// Converts a model to a mix of int8, fp16 and fp32. docs/quantize.md says where the Q/DQ pairs and the casts go.
#pragma once

#include <set>

#include "graph/model.h"

namespace twinrun::graph {

// The calibrated range of one tensor.
struct Range {
  double low = 0;  // `low` to `high` is the range that int8 covers.
  double high = 0;
  double min = 0;  // `min` to `max` is the range that calibration saw.
  double max = 0;
};

using Ranges = std::map<std::string, Range>;

// The precision of each node of a model, and how to quantize.
struct PrecisionPlan {
  // One precision for each node. For a node that is not a layer (see is_weighted_layer), int8 means that it may follow
  // the layers around it into int8.
  std::vector<Precision> levels;
  bool symmetric = false;
  int weight_bits = 8;
  // Quantizes the results of int8 layers as if the layers after them were int8 too. When one layer is tested alone,
  // that error is part of its cost.
  bool assumes_int8_consumers = false;
  // Keeps fp16 nodes in fp32, and rounds their inputs and outputs to fp16. CPU runtimes run real fp16 nodes in fp32 and
  // skip the rounding between them.
  bool simulates_fp16 = false;
};

// Whether the node is a convolution or a matrix product of a float32 activation and stored weights.
bool is_weighted_layer(const Model& model, size_t node);
bool can_be_fp16(const Model& model, size_t node);
// Whether the node reads or produces a tensor that would overflow or underflow in fp16, as far as the ranges tell.
bool leaves_fp16_range(const Model& model, size_t node, const Ranges& ranges);

// The activations that get a Q/DQ pair.
std::set<std::string> quantized_tensors(const Model& model, const PrecisionPlan& plan);

// The model must come from prepare_for_quantization(). Its inputs, outputs and node names stay as they are.
Model apply_precision_plan(const Model& model, const PrecisionPlan& plan, const Ranges& ranges);

}  // namespace twinrun::graph
