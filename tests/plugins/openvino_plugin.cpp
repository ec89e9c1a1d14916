// The operator example.Negate for OpenVINO.
#include <openvino/core/extension.hpp>
#include <openvino/frontend/onnx/extension/conversion.hpp>
#include <openvino/op/negative.hpp>

namespace {

ov::OutputVector negate(const ov::frontend::NodeContext& node) {
  return {std::make_shared<ov::op::v0::Negative>(node.get_input(0))};
}

}  // namespace

OPENVINO_CREATE_EXTENSIONS({std::make_shared<ov::frontend::onnx::ConversionExtension>("Negate", "example", negate)})
