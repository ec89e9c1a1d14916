#include "graph/precision_plan.h"

#include "graph/operators.h"
#include "graph/placement.h"

namespace twinrun::graph {

bool is_layer(const Model& model, size_t node) {
  const Node& seen = model.nodes()[node];
  if (!is_product(seen) || seen.constant || !seen.domain.empty() || seen.inputs.size() < 2 || seen.outputs.empty())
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

std::set<std::string> quantized_tensors(const Model& model, const PrecisionPlan& lowering) {
  return place_steps(model, lowering).rounded;
}

Model lowered(const Model& model, const PrecisionPlan& lowering, const Ranges& ranges) {
  const Placement placement = place_steps(model, lowering);
  std::set<std::string> halved;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    if (lowering.levels[i] == Precision::fp16 && !placement.is_held[i]) halved.insert(model.nodes()[i].name);
  }
  const Model stepped = placement.rounded.empty() ? model : to_int8(model, placement, ranges, lowering);
  return halved.empty() ? stepped : to_fp16(stepped, halved, lowering.imitates_fp16);
}

}  // namespace twinrun::graph
