// The calls into ONNX's own passes, kept apart because their headers are slow to compile.
#pragma once

namespace onnx {
class ModelProto;
class NodeProto;
}  // namespace onnx

namespace twinrun::graph {

// Adds what types and shapes it can. A node that it does not know is skipped.
void infer_shapes(onnx::ModelProto& model);
void inline_functions(onnx::ModelProto& model);
onnx::NodeProto with_default_attributes(const onnx::ModelProto& model, onnx::NodeProto node);

}  // namespace twinrun::graph
