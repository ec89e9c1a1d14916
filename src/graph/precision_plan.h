// A model in int8 and fp16. docs/quantize.md says where the Q/DQ pairs and the casts go.
#pragma once

#include <set>

#include "graph/model.h"

namespace twinrun::graph {

struct Range {
  double low = 0;  // What int8 covers.
  double high = 0;
  double min = 0;  // What was seen.
  double max = 0;
};

using Ranges = std::map<std::string, Range>;

struct PrecisionPlan {
  // One for each node. int8 on a node that is no layer lets it follow the layers around it.
  std::vector<Precision> levels;
  bool symmetric = false;
  int weight_bits = 8;
  // Results are rounded as if the layers after them were int8 too, which is part of a lone layer's harm.
  bool as_among_int8 = false;
  // fp16 nodes stay fp32 between values that are rounded to fp16. CPU runtimes skip that rounding in real ones.
  bool imitates_fp16 = false;
};

// A convolution or a matrix product of a float32 activation and stored weights.
bool is_layer(const Model& model, size_t node);
bool can_be_fp16(const Model& model, size_t node);
// Whether it reads or makes a value that fp16 would turn into infinity or zero, as far as the ranges tell.
bool leaves_fp16_range(const Model& model, size_t node, const Ranges& ranges);

// The activations that get a Q/DQ pair.
std::set<std::string> quantized_tensors(const Model& model, const PrecisionPlan& lowering);

// The model is ready_to_lower(). Its inputs, outputs and node names stay as they are.
Model lowered(const Model& model, const PrecisionPlan& lowering, const Ranges& ranges);

}  // namespace twinrun::graph
