#include "graph/inference.h"

#include <algorithm>

#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include "core/fail.h"

namespace twinrun::graph {

void infer_shapes(onnx::ModelProto& model) {
  onnx::ModelProto inferred = model;
  try {
    onnx::shape_inference::InferShapes(inferred);
  } catch (const std::exception&) {
    // Types are a help, not a need: whether the model is valid is for the runtimes to say.
    return;
  }
  model = std::move(inferred);
}

onnx::NodeProto with_default_attributes(const onnx::ModelProto& model, onnx::NodeProto node) {
  for (const auto& opset : model.opset_import()) {
    if (opset.domain() != node.domain()) continue;
    const onnx::OpSchema* schema =
        onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset.version()), node.domain());
    if (schema == nullptr) break;
    for (const auto& [name, attribute] : schema->attributes()) {
      const bool given = std::ranges::count(node.attribute(), name, &onnx::AttributeProto::name) > 0;
      if (!given && attribute.default_value.has_type()) *node.add_attribute() = attribute.default_value;
    }
  }
  return node;
}

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& error) {
    fail_runtime("cannot inline the model's local functions: {}", error.what());
  }
}

}  // namespace twinrun::graph
