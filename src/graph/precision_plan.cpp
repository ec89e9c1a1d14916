#include "graph/precision_plan.h"

#include "graph/operators.h"
#include "graph/placement.h"

namespace twinrun::graph {

bool is_weighted_layer(const Model& model, size_t node) {
  const Node& seen = model.nodes()[node];
  if (!is_matmul_or_conv(seen) || seen.constant || !seen.domain.empty() || seen.inputs.size() < 2 ||
      seen.outputs.empty())
    return false;
  std::string weights = seen.inputs[1];
  auto source = model.producer(weights);
  for (; source && model.nodes()[*source].op == "Identity"; source = model.producer(weights))
    weights = model.nodes()[*source].inputs.at(0);
  if (!model.is_constant(weights) || model.is_constant(seen.inputs[0]) ||
      (source && model.nodes()[*source].op != "Constant"))
    return false;
  const Port port = model.port(weights);
  if (port.dtype != DType::float32 || !port.axes) return false;
  if (seen.op == "ConvTranspose" && seen.attributes.contains("group") && seen.attributes.at("group") != "1")
    return false;
  return seen.op.starts_with("Conv") ? port.axes->size() > 2 : port.axes->size() == 2;
}

std::set<std::string> quantized_tensors(const Model& model, const PrecisionPlan& plan) {
  return place_qdq(model, plan).quantized;
}

Model apply_precision_plan(const Model& model, const PrecisionPlan& plan, const Ranges& ranges) {
  const Placement placement = place_qdq(model, plan);
  std::set<std::string> fp16_nodes;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    if (plan.levels[i] == Precision::fp16 && !placement.excluded_from_fp16[i]) fp16_nodes.insert(model.nodes()[i].name);
  }
  const Model quantized = placement.quantized.empty() ? model : to_int8(model, placement, ranges, plan);
  return fp16_nodes.empty() ? quantized : to_fp16(quantized, fp16_nodes, plan.simulates_fp16);
}

}  // namespace twinrun::graph
