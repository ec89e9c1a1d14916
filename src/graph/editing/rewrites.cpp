#include "graph/editing/rewrites.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arrays.h"
#include "core/onnx_types.h"

namespace twinrun::graph {
namespace {

// The opsets from which these operators take as inputs what were attributes before.
constexpr int pad_inputs_since = 11;
constexpr int sum_axes_input_since = 13;
constexpr int reduce_axes_input_since = 18;
// Before it, Softmax flattened all the axes from its own on.
constexpr int softmax_on_one_axis_since = 13;

// Writes formulas on the operands of one node, in the type of its first.
class Formula {
 public:
  Formula(Draft& draft, size_t node) : draft_(draft), index_(node), node_(draft.node(node)) {}

  const std::string& x() const { return node_.inputs.at(0); }
  std::string input(size_t place) const { return place < node_.inputs.size() ? node_.inputs[place] : ""; }
  std::optional<int64_t> rank() const {
    const auto axes = draft_.model().port(x()).axes;
    return axes ? std::optional(std::ssize(*axes)) : std::nullopt;
  }
  std::string number(double value) const {
    return draft_.scalar(draft_.model().port(x()).dtype.value_or(DType::float32), value);
  }
  std::string attribute(const std::string& name, double otherwise) const {
    return number(draft_.number(index_, name, otherwise));
  }
  std::string operator()(const std::string& op, const std::string& a) const { return draft_.add(op, {a}); }
  std::string operator()(const std::string& op, const std::string& a, const std::string& b) const {
    return draft_.add(op, {a, b});
  }
  std::string reduce(const std::string& op, const std::string& tensor, const Integers& axes) const {
    return draft_.opset() >= (op == "ReduceSum" ? sum_axes_input_since : reduce_axes_input_since)
               ? draft_.add(op, {tensor, draft_.constant(axes)})
               : draft_.add(op, {tensor}, {{"axes", axes}});
  }
  // Needs the rank.
  Integers axes_from(int64_t first) const {
    Integers axes;
    for (int64_t axis = first < 0 ? first + *rank() : first; axis < *rank(); ++axis) axes.push_back(axis);
    return axes;
  }
  // A vector, shaped so that it lies along axis 1. Needs the rank.
  std::string by_channel(const std::string& vector) const {
    Integers shape(static_cast<size_t>(std::max<int64_t>(*rank() - 1, 1)), 1);
    shape.front() = -1;
    return draft_.add("Reshape", {vector, draft_.constant(shape)});
  }
  std::string standardised(const Integers& axes) const {
    const Formula& f = *this;
    const std::string centred = f("Sub", x(), reduce("ReduceMean", x(), axes));
    const std::string variance = reduce("ReduceMean", f("Mul", centred, centred), axes);
    return f("Div", centred, f("Sqrt", f("Add", variance, attribute("epsilon", 1e-5))));
  }
  std::string unit_clipped(const std::string& tensor) const {
    return draft_.add("Min", {draft_.add("Max", {tensor, number(0)}), number(1)});
  }
  // Puts the value in the place of the node.
  bool is(const std::string& value) const {
    if (node_.outputs.size() != 1) return false;
    draft_.detach(node_.outputs.front());
    draft_.define(node_.outputs.front(), value);
    return true;
  }

 private:
  Draft& draft_;
  size_t index_;
  const Node& node_;
};

// The window of a convolution or a pooling.
struct Window {
  Integers extents;  // With the gaps of dilation.
  Integers strides;
  Integers pads;  // Those at the start of each axis, and then those at the end.
};

// Gives nothing if auto_pad depends on a size that is not fixed.
std::optional<Window> window_of(const Draft& draft, size_t index) {
  const Node& node = draft.node(index);
  Integers weight_sizes;
  if (const auto axes = node.op == "Conv" ? draft.model().port(node.inputs.at(1)).axes : std::nullopt) {
    for (size_t axis = 2; axis < axes->size(); ++axis) weight_sizes.push_back((*axes)[axis].size);
  }
  Window window{.extents = draft.integers(index, "kernel_shape", weight_sizes)};
  const size_t rank = window.extents.size();
  const Integers dilations = draft.integers(index, "dilations", Integers(rank, 1));
  window.strides = draft.integers(index, "strides", Integers(rank, 1));
  window.pads = draft.integers(index, "pads", Integers(2 * rank));
  if (rank == 0 || dilations.size() != rank || window.strides.size() != rank || window.pads.size() != 2 * rank)
    return std::nullopt;
  const std::string mode = node.attributes.contains("auto_pad") ? node.attributes.at("auto_pad") : "";
  const auto axes = draft.model().port(node.inputs.at(0)).axes;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t extent = window.extents[i] = (window.extents[i] - 1) * dilations[i] + 1;
    if (!mode.starts_with("SAME")) continue;
    const int64_t stride = window.strides[i];
    const int64_t size = stride == 1 ? 1 : axes && axes->size() == rank + 2 ? (*axes)[i + 2].size : -1;
    if (size < 1 || stride < 1) return std::nullopt;
    const int64_t total = std::max<int64_t>((size - 1) / stride * stride + extent - size, 0);
    window.pads[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pads[rank + i] = total - window.pads[i];
  }
  return window;
}

// With it, ceil_mode does not change the number of windows.
bool has_auto_pad(const Node& node) {
  return node.attributes.contains("auto_pad") && node.attributes.at("auto_pad") != "NOTSET";
}

// The pads with which rounding down gives the windows of ceil_mode, at any size. No window starts in the padding at
// the end.
Integers pads_for_ceiling(const Draft& draft, size_t node, const Window& window) {
  Integers pads = window.pads;
  const size_t rank = window.extents.size();
  for (size_t i = 0; i < rank && draft.number(node, "ceil_mode", 0) != 0 && !has_auto_pad(draft.node(node)); ++i)
    pads[rank + i] = std::min(pads[rank + i] + window.strides[i] - 1, window.extents[i] - 1);
  return pads;
}

std::string padded(Draft& draft, const std::string& tensor, const Integers& pads, const std::string& value) {
  if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) return tensor;
  Integers all = pads;
  all.insert(all.begin() + std::ssize(pads) / 2, 2, 0);
  all.insert(all.begin(), 2, 0);
  return draft.add("Pad", {tensor, draft.constant(all), value});
}

void read_padded(Draft& draft, size_t node, const std::string& tensor) {
  draft.set_input({node, 0}, tensor);
  for (const char* name : {"pads", "auto_pad", "ceil_mode"}) draft.remove_attribute(node, name);
}

bool with_explicit_pads(Draft& draft, size_t node) {
  const auto window = window_of(draft, node);
  if (!window || !has_auto_pad(draft.node(node))) return false;
  for (const char* name : {"auto_pad", "ceil_mode"}) draft.remove_attribute(node, name);
  draft.set_attribute(node, "pads", window->pads);
  return true;
}

bool with_pad_node(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const auto window = window_of(draft, node);
  if (!window || draft.opset() < pad_inputs_since || draft.node(node).outputs.size() != 1) return false;
  const std::string& op = draft.node(node).op;
  const std::string input =
      padded(draft, f.x(), pads_for_ceiling(draft, node, *window), f.number(op == "MaxPool" ? -INFINITY : 0));
  if (input == f.x()) return false;
  // An optimiser would fold zeros back into the convolution.
  read_padded(draft, node, op == "Conv" ? f("Max", input) : input);
  return true;
}

bool with_counted_divisor(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const auto window = window_of(draft, node);
  if (!window || draft.opset() < pad_inputs_since) return false;
  const Integers pads = pads_for_ceiling(draft, node, *window);
  const std::string input = padded(draft, f.x(), pads, f.number(0));
  if (input == f.x()) return false;
  const bool counts_pads = draft.number(node, "count_include_pad", 0) != 0;
  const Integers counted = counts_pads ? window->pads : Integers(pads.size());
  Integers rest(pads.size());
  std::ranges::transform(pads, counted, rest.begin(), std::minus());
  const std::string ones = padded(draft, f("Expand", f.number(1), f("Shape", f.x())), counted, f.number(1));
  Attributes attributes;
  for (const char* name : {"kernel_shape", "strides", "dilations"}) {
    if (draft.node(node).attributes.contains(name)) attributes[name] = draft.integers(node, name, {});
  }
  const std::string shares = draft.add("AveragePool", {f("Max", padded(draft, ones, rest, f.number(0)))}, attributes);
  read_padded(draft, node, f("Max", input));
  const std::string& result = draft.node(node).outputs.front();
  draft.define(result, f("Div", draft.detach(result), shares));
  return true;
}

bool with_bias_apart(Draft& draft, size_t node) {
  const Formula f(draft, node);
  if (f.input(2).empty() || !f.rank()) return false;
  draft.set_input({node, 2}, "");
  const std::string& result = draft.node(node).outputs.front();
  draft.define(result, f("Add", f("Max", draft.detach(result)), f.by_channel(f.input(2))));
  return true;
}

bool gemm_as_matmul(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const auto operand = [&](size_t place, const char* flag) {
    return draft.number(node, flag, 0) != 0 ? f("Transpose", f.input(place)) : f.input(place);
  };
  const auto times = [&](const std::string& tensor, const char* factor) {
    return draft.number(node, factor, 1) != 1 ? f("Mul", tensor, f.attribute(factor, 1)) : tensor;
  };
  const std::string product = times(f("MatMul", operand(0, "transA"), operand(1, "transB")), "alpha");
  return f.is(f.input(2).empty() ? product : f("Add", product, times(f.input(2), "beta")));
}

bool matmul_as_einsum(Draft& draft, size_t node) {
  constexpr int einsum_since = 12;
  const Formula f(draft, node);
  const auto other = draft.model().port(f.input(1)).axes;
  if (draft.opset() < einsum_since || f.rank().value_or(0) < 2 || !other ||
      (other->size() != 2 && std::ssize(*other) != *f.rank()))
    return false;
  const std::string equation = other->size() == 2 ? "...ij,jk->...ik" : "...ij,...jk->...ik";
  return f.is(draft.add("Einsum", {f.x(), f.input(1)}, {{"equation", equation}}));
}

bool softmax_as_formula(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const bool has_one_axis = draft.opset() >= softmax_on_one_axis_since;
  if (!has_one_axis && !f.rank()) return false;
  const auto axis = static_cast<int64_t>(draft.number(node, "axis", has_one_axis ? -1 : 1));
  const Integers axes = has_one_axis ? Integers{axis} : f.axes_from(axis);
  const std::string shifted = f("Sub", f.x(), f.reduce("ReduceMax", f.x(), axes));
  const std::string powers = f("Exp", shifted);
  const std::string sum = f.reduce("ReduceSum", powers, axes);
  return f.is(draft.node(node).op == "Softmax" ? f("Div", powers, sum) : f("Sub", shifted, f("Log", sum)));
}

bool norm_as_formula(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const std::string& op = draft.node(node).op;
  if (!f.rank()) return false;
  if (op == "LayerNormalization") {
    const Integers axes = f.axes_from(static_cast<int64_t>(draft.number(node, "axis", -1)));
    const std::string scaled = f("Mul", f.standardised(axes), f.input(1));
    return f.is(f.input(2).empty() ? scaled : f("Add", scaled, f.input(2)));
  }
  const std::string standard = op == "InstanceNormalization"
                                   ? f.standardised(f.axes_from(2))
                                   : f("Div", f("Sub", f.x(), f.by_channel(f.input(3))),
                                       f("Sqrt", f("Add", f.by_channel(f.input(4)), f.attribute("epsilon", 1e-5))));
  return f.is(f("Add", f("Mul", standard, f.by_channel(f.input(1))), f.by_channel(f.input(2))));
}

bool pool_as_reduction(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const bool is_max = draft.node(node).op == "GlobalMaxPool";
  return f.rank() && f.is(f.reduce(is_max ? "ReduceMax" : "ReduceMean", f.x(), f.axes_from(2)));
}

bool activation_as_formula(Draft& draft, size_t node) {
  const Formula f(draft, node);
  const std::string& op = draft.node(node).op;
  const std::string& x = f.x();
  if (op == "Relu") return f.is(f("Max", x, f.number(0)));
  if (op == "Sigmoid") return f.is(f("Reciprocal", f("Add", f("Exp", f("Neg", x)), f.number(1))));
  if (op == "HardSwish") return f.is(f("Mul", x, f.unit_clipped(f("Add", f("Div", x, f.number(6)), f.number(0.5)))));
  if (op == "HardSigmoid")
    return f.is(f.unit_clipped(f("Add", f("Mul", x, f.attribute("alpha", 0.2)), f.attribute("beta", 0.5))));
  const std::string slope = op == "PRelu" ? f.input(1) : f.attribute("alpha", 0.01);
  return f.is(f("Add", f("Max", x, f.number(0)), f("Mul", f("Min", x, f.number(0)), slope)));
}

bool in_wider_type(Draft& draft, size_t node) {
  const auto type = draft.model().port(draft.node(node).outputs.at(0)).dtype;
  if (!type || !is_float(*type) || type == DType::float64 || draft.node(node).op == "Cast") return false;
  widen(draft, {node}, *type, type == DType::float32 ? DType::float64 : DType::float32);
  return true;
}

}  // namespace

std::span<const Rewrite> rewrite_table() {
  static const std::vector<Rewrite> table = {
      {{"Conv", "MaxPool", "AveragePool", "LpPool"}, "with explicit pads in place of auto_pad", with_explicit_pads},
      {{"Conv", "MaxPool", "LpPool"}, "with its padding in a Pad node", with_pad_node},
      {{"AveragePool"}, "with its padding in a Pad node, and a divisor that counts each window", with_counted_divisor},
      {{"Conv", "ConvTranspose"}, "with its bias in an Add node", with_bias_apart},
      {{"Gemm"}, "as a MatMul and an Add", gemm_as_matmul},
      {{"MatMul"}, "as an Einsum", matmul_as_einsum},
      {{"Softmax", "LogSoftmax"}, "as its formula", softmax_as_formula},
      {{"LayerNormalization", "InstanceNormalization", "BatchNormalization"}, "as its formula", norm_as_formula},
      {{"GlobalAveragePool", "GlobalMaxPool"}, "as a reduction", pool_as_reduction},
      {{"Relu", "LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish"}, "as its formula", activation_as_formula},
      {{}, "in the next wider float type", in_wider_type}};
  return table;
}

void widen(Draft& draft, const NodeSet& nodes, DType narrow, DType wide) {
  const auto is_narrow = [&](const std::string& tensor) { return draft.model().port(tensor).dtype == narrow; };
  Renames widened;
  for (const size_t index : nodes) {
    const Node& node = draft.node(index);
    draft.name_after(node.name);
    for (size_t place = 0; place < node.inputs.size(); ++place) {
      const std::string& input = node.inputs[place];
      // Resize's scales are float32 whatever the type of its data.
      if (!is_narrow(input) || (node.op == "Resize" && place > 0)) continue;
      if (!widened.contains(input)) widened[input] = draft.cast(input, wide);
      draft.set_input({index, place}, widened.at(input));
    }
    for (const std::string& output : node.outputs) {
      if (!is_narrow(output)) continue;
      if (node.op == "Cast") draft.set_attribute(index, "to", int64_t{to_onnx_type(wide)});
      draft.define(output, draft.cast(widened[output] = draft.detach(output), narrow));
    }
  }
}

}  // namespace twinrun::graph
