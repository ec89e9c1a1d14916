#include "graph/inference.h"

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

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& error) {
    fail_runtime("cannot inline the model's local functions: {}", error.what());
  }
}

}  // namespace twinrun::graph
