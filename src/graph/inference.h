// The calls into ONNX's own passes, kept apart because their headers are slow to compile.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace onnx {
class ModelProto;
class NodeProto;
}  // namespace onnx

namespace twinrun::graph {

// Adds the types and shapes that can be inferred. Nodes with unknown operators are skipped.
void infer_shapes(onnx::ModelProto& model);
void inline_functions(onnx::ModelProto& model);
onnx::NodeProto with_default_attributes(const onnx::ModelProto& model, onnx::NodeProto node);

std::optional<int> standard_opset(const onnx::ModelProto& model);
// Converts the standard operators to that opset, if the model has an earlier one.
void raise_opset(onnx::ModelProto& model, int version);

// For each input and output of a node, the type variable from its schema (such as "T") if that allows fp16, and an
// empty string otherwise.
struct TypeVariables {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};
// Empty for an unknown operator.
TypeVariables fp16_type_variables(const onnx::ModelProto& model, const onnx::NodeProto& node);

}  // namespace twinrun::graph
