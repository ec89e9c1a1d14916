#include "graph/operators.h"

#include <algorithm>
#include <initializer_list>

namespace twinrun::graph {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

}  // namespace

bool only_rearranges(const Node& node) {
  return is_one_of(
      node, {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split",
             "Concat", "Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "Dropout"});
}

bool is_exact(const Node& node) {
  return only_rearranges(node) || node.op.find("Sequence") != std::string::npos || node.op.starts_with("Optional") ||
         is_one_of(node, {"Pad",   "Where",  "Relu",    "Clip",          "Abs",       "Neg",       "Sign",
                          "Max",   "Min",    "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "TopK",
                          "Floor", "Ceil",   "Round",   "Compress",      "Trilu",     "Constant",  "ConstantOfShape",
                          "Range", "OneHot", "EyeLike", "Unique",        "Hardmax",   "ZipMap"});
}

bool is_matmul_or_conv(const Node& node) { return is_one_of(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"}); }

bool is_spatial(const Node& node) {
  return node.op.find("Conv") != std::string::npos || node.op.ends_with("Pool") ||
         is_one_of(node, {"Resize", "Upsample", "GridSample", "DepthToSpace", "SpaceToDepth", "RoiAlign", "Col2Im"});
}

bool changes_axes(const Node& node) {
  return reads_shape_only(node) || node.op.find("MatMul") != std::string::npos || node.op.ends_with("Attention") ||
         is_one_of(node, {"Gemm", "Einsum", "Reshape", "Flatten", "Transpose", "Gather", "Unsqueeze"});
}

bool is_commutative(const Node& node) {
  return is_one_of(node, {"Add", "Mul", "Sum", "Mean", "Max", "Min", "And", "Or", "Xor", "Equal"});
}

bool is_random(const Node& node) {
  return node.op.starts_with("Random") || is_one_of(node, {"Bernoulli", "Multinomial"});
}

bool reads_shape_only(const Node& node) { return is_one_of(node, {"Shape", "Size"}); }

bool quantizes(const Node& node) { return node.op == "QuantizeLinear" || node.op.starts_with("DynamicQuantize"); }

bool requantizes(const Node& node) { return node.op.starts_with("QLinear") || node.op == "QGemm"; }

bool has_absolute_error(const Node& node) {
  return is_one_of(node, {"Sigmoid", "Tanh", "Erf",        "Gelu", "FastGelu",    "BiasGelu",  "Softplus",
                          "Mish",    "Elu",  "Selu",       "Celu", "HardSigmoid", "HardSwish", "Sin",
                          "Cos",     "Log",  "LogSoftmax", "LSTM", "GRU",         "RNN"});
}

bool is_control_input(const Node& node, size_t input) {
  if (is_one_of(node, {"Range", "OneHot", "ConstantOfShape"})) return true;
  if (is_one_of(node, {"NonMaxSuppression"})) return input >= 2;
  return input >= 1 && is_one_of(node, {"Resize", "Upsample", "QuantizeLinear", "DequantizeLinear", "Dropout", "Pow"});
}

}  // namespace twinrun::graph
