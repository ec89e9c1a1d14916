#include "layers/trace.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "execution/call_record.h"

namespace twinrun {
namespace {

Trace trace_in_order(const TracedRun& run) {
  Trace trace;
  trace.forget_wiring();
  std::vector<std::string> last;
  for (const auto& [key, value] : run.inner) {
    const std::string name = key.substr(key.starts_with(layer_prefix) ? layer_prefix.size() : 0);
    trace.add_node({name, fmt::format("{}: {}", name, type_text(value)), last, {key}});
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

QuantizedRange range_of_floats(const NumberFormat& format, double scale) {
  const double end = format.largest * std::abs(scale);
  return {{-end}, {end}, 2 * format.largest / format.step_at(0), 0, format.step_at(1)};
}

void Trace::add_node(TracedNode node) {
  std::erase_if(node.reads, [&](const std::string& read) { return !producers_.contains(read); });
  for (const std::string& result : node.results) producers_[result] = nodes_.size();
  if (lowercase(node.description).find("softmax(") != std::string::npos)
    softmax_reads_.insert(node.reads.begin(), node.reads.end());
  nodes_.push_back(std::move(node));
}

void Trace::add_value(const std::string& name, const Tensor& value) {
  if (is_float(value.dtype())) values_[name] = astype(value, DType::float32);
}

void Trace::add_range(const std::string& name, QuantizedRange range) {
  const Shape shape = find(name) != nullptr ? at(name).shape() : Shape();
  const bool fits = range.low.size() == 1 || (range.axis < shape.size() && shape[range.axis] == std::ssize(range.low));
  if (fits && !range.low.empty() && range.high.size() == range.low.size()) ranges_[name] = std::move(range);
}

void Trace::add_output(const NamedTensor& output, const std::string& source) {
  const std::string name = traced_output(output.name);
  add_node({.name = output.name,
            .description = fmt::format("output '{}'", output.name),
            .reads = {source},
            .results = {name},
            .is_output = true});
  values_[name] = is_float(output.tensor.dtype()) ? astype(output.tensor, DType::float32) : output.tensor;
  // An output that has been rearranged no longer has its ranges along the same axis.
  if (const QuantizedRange* range = range_of(source); range != nullptr && range->low.size() == 1)
    add_range(name, {{range->low.front()}, {range->high.front()}, range->steps, 0, range->relative_step});
}

const Tensor* Trace::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

const QuantizedRange* Trace::range_of(const std::string& name) const {
  const auto found = ranges_.find(name);
  return found == ranges_.end() ? nullptr : &found->second;
}

bool Trace::knows_quantization() const {
  return !ranges_.empty() || std::ranges::any_of(nodes_, [](const TracedNode& each) { return each.weight_steps > 0; });
}

std::string Trace::source_of(const TracedNode& node) const {
  if (node.reads.size() != 1) return "";
  const std::string& read = node.reads.front();
  const TracedNode& before = nodes_[producer(read)];
  return find(read) != nullptr ? read : before.only_converts ? source_of(before) : "";
}

std::vector<size_t> Trace::nodes_behind(const std::string& tensor,
                                        const std::function<bool(const std::string&)>& is_given,
                                        std::vector<std::string>* starts) const {
  std::set<size_t> found;
  for (std::vector<std::string> open = {tensor}; !open.empty();) {
    const size_t index = producer(open.back());
    open.pop_back();
    if (!found.insert(index).second) continue;
    for (const std::string& read : nodes_[index].reads) {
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

std::string untraced_name(const std::string& name) {
  const std::string prefix = traced_output("");
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

Trace trace_of_layers(const TracedRun& run) {
  const Tensor* text = find(run.inner, layers_output);
  if (text == nullptr) return trace_in_order(run);
  const Json record = parse_json({reinterpret_cast<const char*>(text->data()), text->nbytes()}, "the record of layers");
  Trace trace;
  try {
    for (const Json& node : record.at("layers")) {
      const std::string name = node.at("name");
      trace.add_node(
          {.name = name,
           .description = name + ": " + node.at("description").get<std::string>(),
           .reads = node.at("reads"),
           .results = node.at("results"),
           .has_weights = node.at("has_weights"),
           .weight_steps = weight_steps_from(node.at("weight_steps")),
           .overflowed_biases = node.value("overflowed_biases", std::vector<size_t>()),
           .rounds_reads = weight_steps_from(node.at("weight_steps")) > 0 && record.value("rounds_reads", true),
           .only_rounds = node.value("only_rounds", false)});
    }
    for (const auto& [name, value] : run.inner) trace.add_value(name, value);
    for (const auto& [name, each] : record.at("ranges").items()) {
      const NumberFormat* floats = find_number_format(each.value("floats", ""));
      trace.add_range(name, floats != nullptr
                                ? range_of_floats(*floats, each.at("scale"))
                                : QuantizedRange{each.at("low"), each.at("high"), each.at("steps"), each.at("axis")});
    }
    for (const NamedTensor& output : run.outputs) trace.add_output(output, record.at("outputs").value(output.name, ""));
  } catch (const Json::exception& error) {
    fail_runtime("the record of layers is malformed: {}", error.what());
  }
  return trace;
}

Trace trace_of_calls(const Tensors& results) {
  const CallRecord record = read_call_record(results);
  if (record.calls.empty()) fail_runtime("no call of the model could be seen, as is so with TorchScript");
  std::set<std::string> computed;
  for (const Call& call : record.calls) computed.insert(call.results.begin(), call.results.end());
  Trace trace;
  for (const auto& [name, value] : results) {
    if (!name.starts_with(call_prefix)) continue;
    trace.add_value(name, value);
    if (!computed.contains(name)) trace.add_node({.name = "input", .description = "input", .results = {name}});
  }
  for (const Call& call : record.calls) {
    const std::string function = call.name.substr(call.scope.size() + 2);
    trace.add_node({.name = call.name,
                    .description = call.source.call,
                    .reads = call.reads,
                    .results = call.results,
                    .has_weights = call.has_weights || function.starts_with("conv") || function.starts_with("linear") ||
                                   function.starts_with("addmm"),
                    .weight_steps = call.weight_steps,
                    .source = call.source,
                    .rounds_reads = call.rounds_reads,
                    .only_converts = function.find("quantize") != function.npos && call.weight_steps == 0});
    if (call.range.size() == 3)
      trace.add_range(call.results.front(), {{call.range[0]}, {call.range[1]}, call.range[2]});
  }
  for (const NamedTensor& each : results) {
    if (!each.name.starts_with(call_prefix) && each.name != calls_output)
      trace.add_output(each, record.outputs.contains(each.name) ? record.outputs.at(each.name) : "");
  }
  return trace;
}

}  // namespace twinrun
