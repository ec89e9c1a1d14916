#include "graph/inference.h"

#include <algorithm>

#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>
#include <onnx/version_converter/convert.h>

#include "core/fail.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

const onnx::OpSchema* schema_of(const onnx::ModelProto& model, const onnx::NodeProto& node) {
  const auto opset = std::ranges::find(model.opset_import(), node.domain(), &onnx::OperatorSetIdProto::domain);
  if (opset == model.opset_import().end()) return nullptr;
  return onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset->version()), node.domain());
}

// Opset 11 changed Resize's default coordinates and rounding. ONNX's version converter does not set the old ones.
void keep_old_resizing(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for_each_subgraph(node, keep_old_resizing);
    for (const auto& [name, value] :
         {std::pair{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}) {
      if (node.op_type() != "Resize" || std::ranges::count(node.attribute(), name, &onnx::AttributeProto::name) > 0)
        continue;
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::STRING);
      attribute.set_s(value);
    }
  }
}

}  // namespace

void infer_shapes(onnx::ModelProto& model) {
  onnx::ModelProto inferred = model;
  try {
    onnx::shape_inference::InferShapes(inferred);
  } catch (const std::exception&) {
    // Inferred types are optional here. Whether the model is valid is for the runtimes to decide.
    return;
  }
  model = std::move(inferred);
}

onnx::NodeProto with_default_attributes(const onnx::ModelProto& model, onnx::NodeProto node) {
  const onnx::OpSchema* schema = schema_of(model, node);
  if (schema == nullptr) return node;
  for (const auto& [name, attribute] : schema->attributes()) {
    const bool given = std::ranges::count(node.attribute(), name, &onnx::AttributeProto::name) > 0;
    if (!given && attribute.default_value.has_type()) *node.add_attribute() = attribute.default_value;
  }
  return node;
}

TypeVariables fp16_type_variables(const onnx::ModelProto& model, const onnx::NodeProto& node) {
  const onnx::OpSchema* schema = schema_of(model, node);
  if (schema == nullptr) return {};
  const onnx::DataType half = onnx::Utils::DataTypeUtils::ToType("tensor(float16)");
  const auto variables_of = [&](const std::vector<onnx::OpSchema::FormalParameter>& formals, int count) {
    std::vector<std::string> names;
    for (size_t i = 0; !formals.empty() && i < static_cast<size_t>(count); ++i) {
      // The last formal parameter may be variadic.
      const auto& formal = formals[std::min(i, formals.size() - 1)];
      names.push_back(formal.GetTypes().contains(half) ? formal.GetTypeStr() : "");
    }
    return names;
  };
  return {variables_of(schema->inputs(), node.input_size()), variables_of(schema->outputs(), node.output_size())};
}

std::optional<int> standard_opset(const onnx::ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (opset.domain().empty() || opset.domain() == "ai.onnx") return static_cast<int>(opset.version());
  }
  return std::nullopt;
}

void raise_opset(onnx::ModelProto& model, int version) {
  const int old = standard_opset(model).value_or(version);
  if (old >= version) return;
  try {
    model = onnx::version_conversion::ConvertVersion(model, version);
  } catch (const std::exception& error) {
    fail_input("the model has opset {}, and cannot be converted to {}: {}. Export it with opset {} or later", old,
               version, error.what(), version);
  }
  if (old < 11) keep_old_resizing(*model.mutable_graph());
  model.set_ir_version(std::max<int64_t>(model.ir_version(), onnx::IR_VERSION_2020_5_8));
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
