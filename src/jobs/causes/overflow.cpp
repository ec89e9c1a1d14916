// Values that leave the range of fp16.
#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "graph/cut.h"
#include "graph/describe.h"
#include "jobs/causes/reruns.h"

namespace twinrun {
namespace {

bool has_new_nonfinite(const Tensors& reference, const Tensors& other) {
  return std::ranges::any_of(reference, [&](const NamedTensor& expected) {
    const Tensor& got = at(other, expected.name);
    return got.shape() == expected.tensor.shape() && statistics(expected.tensor, got).nonfinite_unequal > 0;
  });
}

// How the test side's outputs follow from the reference's model with its values limited, if they do.
std::optional<std::string> proof(Trial& trial, Overflow overflow) {
  if (trial.perturber->mutes_randomness()) return std::nullopt;
  const Rule rule{.precision = std::max(trial.tally.rule().precision, Precision::fp16),
                  .quantized = trial.tally.rule().quantized};
  std::optional<std::string> text;
  for (const Evidence& each : trial.tally.evidence()) {
    const auto limited = trial.perturber->run(each.sample.tensors, {.overflow = static_cast<float>(overflow)});
    if (!limited) return std::nullopt;
    const Tensors predicted = same_outputs(*limited, each);
    Noise plain(rule.precision, each.noise);
    // Unless the limit itself changes the answer, agreement would show only that fp16 noise is large.
    if (worst_ratio(each.reference, predicted, plain, rule) <= rule.limit()) return std::nullopt;
    Noise noise(rule.precision, *trial.perturber, each.sample.tensors, overflow);
    noise.set_reference(predicted);
    const double ratio = worst_ratio(predicted, each.test, noise, rule, 3);
    // Runtimes differ in how they pass NaN on, so where fp16 is known to be in use its places need not agree.
    const bool uses_fp16 = trial.tally.rule().precision == Precision::fp16;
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

void name_first_node(Cause& cause, const Trial& trial) {
  const Side& side = trial.reference->side();
  if (!side.can_cut()) return;
  const graph::Model& model = side.onnx();
  const std::vector<std::string> tensors = graph::inner_tensors(model);
  const Tensors values =
      Runner(side.with(graph::exposing(model, tensors))).run(trial.tally.evidence().front().sample.tensors);
  for (const std::string& name : tensors) {
    const Tensor& value = at(values, name);
    const Statistics own = statistics(value, value);
    const double largest = own.reference_peak();
    const auto node = model.producer(name);
    if (!is_float(value.dtype()) || largest <= largest_fp16 || !node) continue;
    cause.node = model.nodes()[*node].name;
    cause.evidence +=
        fmt::format(". The first is {}, which reaches {:.3g}", graph::describe(model, *node, values), largest);
    cause.advice =
        fmt::format("Keep {} and the nodes that read its result in fp32, or scale its input down.", cause.node);
    return;
  }
}

}  // namespace

std::optional<Cause> overflow_cause(Trial& trial) {
  const auto used = trial.test->report().precision;
  const Precision allowed = trial.tally.rule().precision;
  if (used && used != Precision::fp16 && allowed != Precision::fp16 && allowed != Precision::int8) return std::nullopt;
  for (const Overflow overflow : {Overflow::to_infinity, Overflow::saturates}) {
    const auto text = proof(trial, overflow);
    if (!text) continue;
    Cause cause{"overflow", "values pass 65,504, the largest in fp16: " + *text,
                "Keep the layers with large values in fp32, or use bf16.", failed_outputs(trial.tally.evidence())};
    name_first_node(cause, trial);
    return cause;
  }
  return std::nullopt;
}

}  // namespace twinrun
