// Values that leave the range of fp16.
#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "diagnosis/causes/reruns.h"
#include "graph/cut.h"
#include "graph/describe.h"
#include "graph/facts.h"
#include "layers/onnx/overflows.h"

namespace twinrun {
namespace {

bool has_new_nonfinite(const Tensors& reference, const Tensors& other) {
  return std::ranges::any_of(reference, [&](const NamedTensor& expected) {
    const Tensor& got = at(other, expected.name);
    return got.shape() == expected.tensor.shape() && statistics(expected.tensor, got).nonfinite_unequal > 0;
  });
}

// Runs the reference with its values limited to the range of fp16. If that gives the test side's outputs, says so.
std::optional<std::string> proof(CheckRun& check_run, Overflow overflow) {
  if (check_run.perturber->mutes_randomness()) return std::nullopt;
  const MatchRule rule{.precision = std::max(check_run.accumulator.rule().precision, Precision::fp16),
                       .quantized = check_run.accumulator.rule().quantized};
  std::optional<std::string> text;
  for (const FailedSample& each : check_run.accumulator.failed_samples()) {
    const auto limited = check_run.perturber->run(each.sample.tensors, {.overflow = static_cast<float>(overflow)});
    if (!limited) return std::nullopt;
    const Tensors predicted = same_outputs(*limited, each);
    Noise plain(rule.precision, each.noise);
    // If limiting the values changes nothing, agreement with the test side would show only that fp16 noise is large.
    if (worst_ratio(each.reference, predicted, plain, rule) <= rule.limit()) return std::nullopt;
    Noise noise(rule.precision, *check_run.perturber, each.sample.tensors, overflow);
    noise.set_reference(predicted);
    const double ratio = worst_ratio(predicted, each.test, noise, rule, policy::few_noise_runs);
    // Runtimes differ in how NaN spreads. So if fp16 is known to be in use, NaN need not be in the same places.
    const bool uses_fp16 = check_run.accumulator.rule().precision == Precision::fp16;
    if (is_cured(each.ratio, ratio, rule)) {
      text = "limiting the reference to that range gives the test side's answer " + cure_text(ratio);
    } else if (uses_fp16 && has_new_nonfinite(each.reference, predicted) &&
               has_new_nonfinite(each.reference, each.test)) {
      text = "limiting the reference to that range gives NaN or infinity too";
    } else {
      return std::nullopt;
    }
  }
  return text;
}

std::optional<size_t> node_named(const graph::Model& model, const std::string& name) {
  const auto found = std::ranges::find(model.nodes(), name, &graph::Node::name);
  return found == model.nodes().end() ? std::nullopt : std::optional<size_t>(found - model.nodes().begin());
}

// Whether the node's result is in fp16, or is cast to that for a node that reads it.
bool goes_through_fp16(const graph::Model& model, size_t node) {
  const std::string& result = model.nodes()[node].outputs.at(0);
  return model.port(result).dtype == DType::float16 || std::ranges::any_of(model.consumers(result), [&](size_t reader) {
           const graph::Node& cast = model.nodes()[reader];
           return cast.op == "Cast" && model.port(cast.outputs.at(0)).dtype == DType::float16;
         });
}

void name_first_node(ProvedCause& cause, const CheckRun& check_run) {
  const ModelOnBackend& side = check_run.reference->side();
  if (!side.can_cut()) return;
  const graph::Model& model = side.onnx();
  const std::optional<graph::Model>& tested = check_run.test->side().graph;
  const bool is_mixed = tested && graph::float_precision(*tested) == Precision::fp16;
  const std::vector<std::string> tensors = graph::inner_tensors(model);
  const Tensors values = Runner(side.with(graph::with_extra_outputs(model, tensors)))
                             .run(check_run.accumulator.failed_samples().front().sample.tensors);
  for (const std::string& name : tensors) {
    const Tensor& value = at(values, name);
    const Statistics own = statistics(value, value);
    const double largest = own.reference_peak();
    const auto node = model.producer(name);
    if (!is_float(value.dtype()) || largest <= largest_fp16 || !node) continue;
    // A test model of mixed precision may hold this tensor in fp32, where it does no harm.
    const auto own_node = tested ? node_named(*tested, model.nodes()[*node].name) : std::nullopt;
    if (own_node && is_mixed && !goes_through_fp16(*tested, *own_node)) continue;
    cause.node = model.nodes()[*node].name;
    cause.evidence +=
        fmt::format(". The first is {}, which reaches {:.3g}", graph::describe(model, *node, values), largest);
    cause.advice = own_node && is_mixed ? overflow_advice(*tested, *own_node) : overflow_advice(model, *node);
    return;
  }
}

}  // namespace

std::optional<ProvedCause> overflow_cause(CheckRun& check_run) {
  const auto used = check_run.test->report().precision;
  const Precision allowed = check_run.accumulator.rule().precision;
  if (used && used != Precision::fp16 && allowed != Precision::fp16 && allowed < Precision::int8) return std::nullopt;
  for (const Overflow overflow : {Overflow::to_infinity, Overflow::saturates}) {
    const auto text = proof(check_run, overflow);
    if (!text) continue;
    ProvedCause cause{CauseKind::overflow, "values pass 65,504, the largest in fp16: " + *text,
                      "Keep the layers with large values in fp32, or use bf16.",
                      failed_outputs(check_run.accumulator.failed_samples())};
    name_first_node(cause, check_run);
    return cause;
  }
  return std::nullopt;
}

}  // namespace twinrun
