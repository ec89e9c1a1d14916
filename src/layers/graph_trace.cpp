#include "layers/graph_trace.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "graph/dequantize.h"
#include "graph/describe.h"
#include "graph/facts.h"
#include "graph/operators.h"
#include "graph/weight_steps.h"

namespace twinrun {
namespace {

// The sums of an integer kernel are in no unit until their scales are applied.
bool holds_raw_sums(const graph::Model& model, const graph::Node& node) {
  const auto source = node.op == "Cast" ? model.producer(node.inputs.at(0)) : std::nullopt;
  return source && model.nodes()[*source].op.ends_with("Integer");
}

bool is_only_dequantized(const graph::Model& model, const std::string& tensor) {
  return !model.is_output(tensor) && std::ranges::all_of(model.consumers(tensor), [&](size_t reader) {
    return model.nodes()[reader].op == "DequantizeLinear";
  });
}

bool quantizes_as_it_runs(const graph::Node& node) {
  const auto level = node.attributes.find("accuracy_level");
  return node.op.starts_with("DynamicQuantize") || (level != node.attributes.end() && level->second == "4");
}

}  // namespace

GraphOutline::GraphOutline(graph::Model model, Integers shown) : model_(std::move(model)) {
  for (const Port& input : model_.inputs()) nodes_.add_node({input.name, input.name + ": input", {}, {input.name}});
  const std::set<std::string> shapes = graph::shape_tensors(model_);
  for (const size_t index : graph::live_nodes(model_)) {
    const graph::Node& node = model_.nodes()[index];
    if (node.constant || shapes.contains(node.outputs.front())) continue;
    nodes_.add_node({.name = node.name,
                     .description = graph::describe(model_, index),
                     .reads = node.reads,
                     .results = node.outputs,
                     .has_weights = graph::applies_weights(model_, index),
                     .weight_steps = graph::weight_in_steps(model_, index, shapes),
                     .rounds_reads = quantizes_as_it_runs(node),
                     .only_converts = node.op == "QuantizeLinear" || node.op == "DequantizeLinear" ||
                                      node.op == "Cast" || node.op == "Identity",
                     .place = index});
    const std::string& result = node.outputs.front();
    if (shown == Integers::all) continue;
    if (holds_raw_sums(model_, node) || is_only_dequantized(model_, result)) hidden_.insert(result);
    // Its scale is a result too, and stands for nothing in a float model.
    if (node.op == "DynamicQuantizeLinear") hidden_.insert(node.outputs.begin(), node.outputs.end());
  }
}

Trace GraphOutline::trace(Tensors values, const Tensors& outputs) const {
  Trace trace = nodes_;
  for (const auto& [name, value] : values) {
    if (hidden_.contains(name)) continue;
    const auto quantization = is_float(value.dtype()) ? std::nullopt : graph::quantization_of(model_, name);
    trace.add_value(name, quantization ? quantization->dequantize(value) : value);
    const auto quantizer = graph::quantizer_of(model_, name);
    if (!quantizer || trace.find(name) == nullptr) continue;
    const graph::Node& writer = model_.nodes()[*quantizer];
    if (const NumberFormat* format = writer.op == "QuantizeLinear" ? graph::format_written_by(model_, writer) : nullptr;
        format != nullptr && !format->is_integer()) {
      const auto scales = model_.constant(writer.inputs.at(1));
      if (scales && scales->size() > 0)
        trace.add_range(name, range_of_floats(*format, std::ranges::max(to_doubles(*scales))));
      continue;
    }
    const auto [channels, axis] = graph::channel_quantization_written_by(model_, *quantizer);
    QuantizedRange range{.axis = static_cast<size_t>(axis + (axis < 0 ? std::ssize(value.shape()) : 0))};
    for (const graph::Quantization& each : channels) {
      range.low.push_back(each.lowest());
      range.high.push_back(each.highest());
      range.steps = std::round((each.highest() - each.lowest()) / each.scale);
    }
    // Once the values have been rearranged, the channels may lie on another axis.
    if (channels.size() == 1 || model_.nodes()[model_.producer(name).value_or(0)].op == "DequantizeLinear")
      trace.add_range(name, std::move(range));
  }
  for (const auto& [name, value] : outputs) {
    const auto quantizer = is_float(value.dtype()) ? std::nullopt : graph::quantizer_of(model_, name);
    const auto written = quantizer ? graph::quantization_written_by(model_, *quantizer) : std::nullopt;
    trace.add_output({name, written ? written->dequantize(value) : value}, name);
  }
  trace.keep_stored(std::move(values));
  return trace;
}

Tensor GraphOutline::as_stored(const std::string& name, const Tensor& real, DType dtype) const {
  const auto quantization = is_float(dtype) ? std::nullopt : graph::quantization_of(model_, name);
  return astype(quantization ? quantization->quantize(real) : real, dtype);
}

graph::NodeSet places_of(const Trace& trace, const std::vector<size_t>& nodes) {
  graph::NodeSet places;
  for (const size_t node : nodes) {
    if (const auto& place = trace.nodes()[node].place) places.push_back(*place);
  }
  return places;
}

}  // namespace twinrun
