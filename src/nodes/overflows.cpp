// Finds the fp16 tensors whose values leave the range of the type, at either end.
#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/rounding.h"
#include "core/text.h"
#include "execution/runner.h"
#include "metrics/statistics.h"
#include "nodes/effects.h"
#include "nodes/faults.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

size_t count_infinite(const Trace& trace, const std::string& name) {
  const Tensor* value = trace.find(name);
  return value != nullptr && is_float(value->dtype()) ? statistics(*value, *value).nonfinite_equal : 0;
}

bool is_all_tiny(const Trace& trace, const std::string& name) {
  const Tensor* value = trace.find(name);
  return value != nullptr && value->dtype() == DType::float16 && !trace.model().is_constant(name) &&
         value->size() > 0 && count_infinite(trace, name) == 0 &&
         statistics(*value, *value).reference_peak() < smallest_normal(Precision::fp16);
}

// The share of a node's results that have underflowed. Zeros are common, so it is known only where all have, and for
// the squares that a normalisation begins with.
double underflowed_share(const Trace& trace, const graph::Node& node, const std::string& name) {
  if (is_all_tiny(trace, name)) return 1;
  const bool is_power = node.op == "Pow" || (node.op == "Mul" && node.inputs.front() == node.inputs.back());
  const Tensor* base = is_power ? trace.find(node.inputs.front()) : nullptr;
  const Tensor& value = trace.at(name);
  if (base == nullptr || base->size() != value.size() || value.size() == 0) return 0;
  size_t count = 0;
  for (size_t i = 0; i < value.size(); ++i)
    count += item(*base, i) != 0 && std::abs(item(value, i)) < smallest_normal(Precision::fp16) ? 1 : 0;
  return static_cast<double>(count) / static_cast<double>(value.size());
}

// A runtime may round a tensor because it is exposed, and so spoil the trace's own outputs. This has those of a plain
// run.
Trace with_plain_outputs(const Trace& trace) {
  Tensors inputs;
  for (const Port& port : trace.model().inputs()) inputs.push_back({port.name, trace.at(port.name)});
  Tensors values = trace.values();
  for (const auto& [name, value] : Runner(trace.side()).run(inputs)) put(values, name, copy(value));
  return {trace.side(), std::move(values)};
}

}  // namespace

std::string overflow_advice(const graph::Model& model, size_t node) {
  // A result that is in fp32 already is lost where it is cast, so the nodes after the cast are those to change.
  std::vector<std::string> readers;
  for (std::vector<size_t> open = {node}; !open.empty();) {
    const graph::Node& each = model.nodes()[open.back()];
    open.pop_back();
    const std::string& result = each.outputs.at(0);
    const bool is_half = model.port(result).dtype == DType::float16;
    if (is_half && each.op != "Cast") {
      if (std::ranges::count(readers, each.name) == 0) readers.push_back(each.name);
    } else if (each.op == "Cast" || &each == &model.nodes()[node]) {
      std::ranges::copy(model.consumers(result), std::back_inserter(open));
    }
  }
  const std::string& name = model.nodes()[node].name;
  if (readers.empty() || readers.front() == name)
    return fmt::format("Keep {} and the nodes that read its result in fp32, or rescale its input.", name);
  return fmt::format("The result of {} goes back to fp16 too early. Keep {} in fp32 too, or rescale its input.", name,
                     join(readers, " and "));
}

std::vector<NodeFault> find_hidden_overflows(const Trace& trace, const std::vector<std::string>& outputs) {
  std::vector<NodeFault> faults;
  std::set<std::string> lost;  // The underflows that are faults, and those that only follow from one.
  std::optional<Trace> plain;
  size_t overflows = 0;
  size_t underflows = 0;
  for (const auto& [name, value] : trace.values()) {
    const auto producer = trace.model().producer(name);
    if (value.dtype() != DType::float16 || !producer) continue;
    const graph::Node& node = trace.model().nodes()[*producer];
    if (std::ranges::any_of(node.reads, [&](const std::string& read) { return count_infinite(trace, read) > 0; }))
      continue;
    const size_t infinite = count_infinite(trace, name);
    const double tiny = infinite > 0 ? 0 : underflowed_share(trace, node, name);
    if (tiny > 0 && std::ranges::any_of(node.reads, [&](const std::string& read) { return lost.contains(read); })) {
      lost.insert(name);
      continue;
    }
    if ((infinite == 0 && tiny < policy::least_underflowed_share) ||
        (infinite > 0 ? overflows : underflows)++ >= policy::most_measured_steps)
      continue;
    if (!plain) plain.emplace(with_plain_outputs(trace));
    // An infinity that is meant, as in an attention mask, changes no output.
    const double effect = std::ranges::max(effects_of(*plain, name, value, outputs));
    if (!(effect > (infinite > 0 ? policy::least_overflow_effect : policy::least_underflow_effect))) continue;
    lost.insert(name);
    faults.push_back({.kind = NodeFaultKind::overflow,
                      .step = {.tensor = name, .nodes = {*producer}, .error = INFINITY, .noise = 1},
                      .detail = infinite > 0
                                    ? fmt::format("{} of its results pass 65,504, the largest number in fp16", infinite)
                                    : fmt::format("{} of its results are below 6e-5, where fp16 loses its digits",
                                                  percent_text(tiny)),
                      .is_underflow = infinite == 0,
                      .has_symptom = true,
                      .effect = effect,
                      .share = effect});
  }
  return faults;
}

}  // namespace twinrun
