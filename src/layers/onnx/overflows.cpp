#include "layers/onnx/overflows.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/rounding.h"
#include "core/text.h"
#include "execution/partial_run.h"
#include "execution/runner.h"
#include "graph/describe.h"
#include "metrics/statistics.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

size_t count_infinite(const TensorIndex& trace, const std::string& name) {
  const Tensor* value = trace.find(name);
  return value != nullptr && is_float(value->dtype()) ? statistics(*value, *value).nonfinite_equal : 0;
}

bool is_all_tiny(const TensorIndex& trace, const std::string& name) {
  const Tensor* value = trace.find(name);
  return value != nullptr && value->dtype() == DType::float16 && value->size() > 0 &&
         count_infinite(trace, name) == 0 &&
         statistics(*value, *value).reference_peak() < smallest_normal(Precision::fp16);
}

// The share of a node's results that have underflowed. Zeros are common, so it is known only where all have, and for
// the squares that a normalisation begins with.
double underflowed_share(const TensorIndex& trace, const graph::Node& node, const std::string& name) {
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

Tensors inputs_among(const ModelOnBackend& side, const Tensors& values) {
  Tensors inputs;
  for (const Port& port : side.onnx().inputs()) inputs.push_back({port.name, at(values, port.name)});
  return inputs;
}

// The largest relative error of the outputs when one tensor keeps the value that it has in fp16.
double effect_of_storing(const ModelOnBackend& side, const NamedTensor& stored, const Tensors& values,
                         const Tensors& plain) {
  const Padding padding(inputs_among(side, values), false);
  double effect = 0;
  for (const auto& [name, got] : run_from(side, {stored}, values, names_of(plain))) {
    const Tensor expected = padding.removed_from(at(plain, name));
    if (expected.shape() != got.shape()) return INFINITY;
    const Statistics found = statistics(expected, padding.removed_from(got));
    effect = std::max(effect, found.nonfinite_unequal > 0 ? INFINITY : found.relative_l2());
  }
  return effect;
}

LayerFault overflow_fault(const graph::Model& model, const std::string& name, std::string summary, double effect) {
  const size_t node = model.producer(name).value_or(0);
  return {.kind = LayerFaultKind::overflow,
          .layer = {.tensor = name, .nodes = {node}, .ratio = INFINITY, .fails = true},
          .culprit = {.nodes = {model.nodes()[node].name},
                      .descriptions = {graph::describe(model, node)},
                      .detail = fmt::format("Run alone, {}.\n{}", summary, effect_text(effect)),
                      .noise_ratio = INFINITY},
          .summary = std::move(summary),
          .effect = effect,
          .share = effect,
          .has_symptom = true};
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

std::vector<LayerFault> find_hidden_overflows(const ModelOnBackend& side, const Tensors& values,
                                              const std::vector<std::string>& outputs) {
  const graph::Model& model = side.onnx();
  const TensorIndex trace(values);
  std::vector<LayerFault> faults;
  std::set<std::string> lost;  // The underflows that are faults, and those that only follow from one.
  Tensors plain;
  size_t overflows = 0;
  size_t underflows = 0;
  for (const auto& [name, value] : values) {
    const auto producer = model.producer(name);
    if (value.dtype() != DType::float16 || !producer) continue;
    const graph::Node& node = model.nodes()[*producer];
    if (std::ranges::any_of(node.reads, [&](const std::string& read) { return count_infinite(trace, read) > 0; }))
      continue;
    const size_t infinite = count_infinite(trace, name);
    const double tiny = infinite > 0 ? 0 : underflowed_share(trace, node, name);
    if (tiny > 0 && std::ranges::any_of(node.reads, [&](const std::string& read) { return lost.contains(read); })) {
      lost.insert(name);
      continue;
    }
    if ((infinite == 0 && tiny < policy::least_underflowed_share) ||
        (infinite > 0 ? overflows : underflows)++ >= policy::most_measured_layers)
      continue;
    if (plain.empty()) {
      // A runtime may round a tensor because it is exposed, and so spoil the recorded outputs.
      plain = Runner(side).run(inputs_among(side, values));
      std::erase_if(plain, [&](const NamedTensor& each) { return std::ranges::count(outputs, each.name) == 0; });
    }
    // An infinity that is meant, as in an attention mask, changes no output.
    const double effect = effect_of_storing(side, {name, value}, values, plain);
    if (!(effect > (infinite > 0 ? policy::least_overflow_effect : policy::least_underflow_effect))) continue;
    lost.insert(name);
    std::string summary =
        infinite > 0 ? fmt::format("{} of its results pass 65,504, the largest number in fp16", infinite)
                     : fmt::format("{} of its results are below 6e-5, where fp16 loses its digits", percent_text(tiny));
    faults.push_back(overflow_fault(model, name, std::move(summary), effect));
    faults.back().is_underflow = infinite == 0;
  }
  return faults;
}

}  // namespace twinrun
