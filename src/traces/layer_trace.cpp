#include "traces/layer_trace.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "execution/call_record.h"
#include "graph/cut.h"
#include "graph/describe.h"
#include "graph/facts.h"
#include "graph/quantized.h"

namespace twinrun {
namespace {

LayerTrace trace_in_order(const TracedRun& run) {
  LayerTrace trace;
  trace.forget_wiring();
  std::vector<std::string> last;
  for (const auto& [key, value] : run.inner) {
    const std::string name = key.substr(key.starts_with(layer_prefix) ? layer_prefix.size() : 0);
    trace.add_layer({name, fmt::format("{}: {}", name, type_text(value)), last, {key}});
    trace.add_value(key, value);
    last = {key};
  }
  for (const NamedTensor& output : run.outputs) trace.add_output(output, last.empty() ? "" : last.front());
  return trace;
}

}  // namespace

double QuantizedRange::mean_step() const {
  double sum = 0;
  for (size_t i = 0; i < low.size(); ++i) sum += high[i] - low[i];
  return sum / (steps * static_cast<double>(low.size()));
}

void LayerTrace::add_layer(TracedLayer layer) {
  std::erase_if(layer.reads, [&](const std::string& read) { return !producers_.contains(read); });
  for (const std::string& result : layer.results) producers_[result] = layers_.size();
  layers_.push_back(std::move(layer));
}

void LayerTrace::add_value(const std::string& name, const Tensor& value) {
  if (is_float(value.dtype())) values_[name] = astype(value, DType::float32);
}

void LayerTrace::add_output(const NamedTensor& output, const std::string& source) {
  const std::string name = traced_output(output.name);
  add_layer({.name = output.name,
             .description = fmt::format("output '{}'", output.name),
             .reads = {source},
             .results = {name},
             .is_output = true});
  values_[name] = is_float(output.tensor.dtype()) ? astype(output.tensor, DType::float32) : output.tensor;
  // An output that has been rearranged no longer has its ranges along the same axis.
  if (const QuantizedRange* range = range_of(source); range != nullptr && range->low.size() == 1)
    add_range(name, {{range->low.front()}, {range->high.front()}, range->steps});
}

const Tensor* LayerTrace::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

const QuantizedRange* LayerTrace::range_of(const std::string& name) const {
  const auto found = ranges_.find(name);
  return found == ranges_.end() ? nullptr : &found->second;
}

bool LayerTrace::knows_quantization() const {
  return !ranges_.empty() ||
         std::ranges::any_of(layers_, [](const TracedLayer& each) { return each.weight_steps > 0; });
}

std::vector<size_t> LayerTrace::layers_behind(const std::string& tensor,
                                              const std::function<bool(const std::string&)>& is_given,
                                              std::vector<std::string>* starts) const {
  std::set<size_t> found;
  for (std::vector<std::string> open = {tensor}; !open.empty();) {
    const size_t index = producer(open.back());
    open.pop_back();
    if (!found.insert(index).second) continue;
    for (const std::string& read : layers_[index].reads) {
      if (!is_given(read)) {
        open.push_back(read);
      } else if (starts != nullptr) {
        starts->push_back(read);
      }
    }
  }
  return {found.begin(), found.end()};
}

std::string traced_output(const std::string& name) { return "twinrun.output." + name; }

LayerTrace trace_of_layers(const TracedRun& run) {
  const Tensor* text = find(run.inner, layers_output);
  if (text == nullptr) return trace_in_order(run);
  const Json record = parse_json({reinterpret_cast<const char*>(text->data()), text->nbytes()}, "the record of layers");
  LayerTrace trace;
  try {
    for (const Json& layer : record.at("layers")) {
      const std::string name = layer.at("name");
      trace.add_layer({.name = name,
                       .description = name + ": " + layer.at("description").get<std::string>(),
                       .reads = layer.at("reads"),
                       .results = layer.at("results"),
                       .has_weights = layer.at("has_weights"),
                       .weight_steps = layer.at("weight_steps"),
                       .overflowed_biases = layer.value("overflowed_biases", std::vector<size_t>())});
    }
    for (const auto& [name, value] : run.inner) trace.add_value(name, value);
    for (const auto& [name, each] : record.at("ranges").items()) {
      QuantizedRange range{each.at("low"), each.at("high"), each.at("steps"), each.at("axis")};
      const Shape shape = trace.find(name) != nullptr ? trace.at(name).shape() : Shape();
      const bool fits =
          range.low.size() == 1 || (range.axis < shape.size() && shape[range.axis] == std::ssize(range.low));
      if (fits && range.high.size() == range.low.size()) trace.add_range(name, std::move(range));
    }
    for (const NamedTensor& output : run.outputs) trace.add_output(output, record.at("outputs").value(output.name, ""));
  } catch (const Json::exception& error) {
    fail_runtime("the record of layers is malformed: {}", error.what());
  }
  return trace;
}

LayerTrace trace_of_calls(const Tensors& results) {
  const CallRecord record = read_call_record(results);
  if (record.calls.empty()) fail_runtime("no call of the model could be seen, as is so with TorchScript");
  std::set<std::string> computed;
  for (const Call& call : record.calls) computed.insert(call.results.begin(), call.results.end());
  LayerTrace trace;
  for (const auto& [name, value] : results) {
    if (!name.starts_with(call_prefix)) continue;
    trace.add_value(name, value);
    if (!computed.contains(name)) trace.add_layer({.name = "input", .description = "input", .results = {name}});
  }
  for (const Call& call : record.calls) {
    const std::string function = split(call.function, ".").back();
    trace.add_layer({.name = call.scope + ": " + function,
                     .description = call.source.call,
                     .reads = call.reads,
                     .results = call.results,
                     .has_weights = function.starts_with("conv") || function == "linear",
                     .source = call.source});
  }
  for (const NamedTensor& each : results) {
    if (!each.name.starts_with(call_prefix) && each.name != calls_output)
      trace.add_output(each, record.outputs.contains(each.name) ? record.outputs.at(each.name) : "");
  }
  return trace;
}

LayerTrace trace_of_graph(const graph::Model& model, const Tensors& values, const Tensors& outputs) {
  LayerTrace trace;
  for (const Port& input : model.inputs()) trace.add_layer({input.name, input.name + ": input", {}, {input.name}});
  const std::set<std::string> shapes = graph::shape_tensors(model);
  for (const size_t index : graph::live_nodes(model)) {
    const graph::Node& node = model.nodes()[index];
    if (node.constant || shapes.contains(node.outputs.front())) continue;
    trace.add_layer({.name = node.name,
                     .description = graph::describe(model, index),
                     .reads = node.reads,
                     .results = node.outputs,
                     .has_weights = graph::applies_weights(model, index)});
  }
  for (const auto& [name, value] : values) trace.add_value(name, value);
  for (const NamedTensor& output : outputs) trace.add_output(output, output.name);
  return trace;
}

}  // namespace twinrun
