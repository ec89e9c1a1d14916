#include "diagnosis/locate/opinion.h"

#include <algorithm>

#include <fmt/format.h>

#include "graph/cut.h"
#include "runtime/built_ins.h"
#include "runtime/registry.h"

namespace twinrun {

ModelOnBackend evaluator_side(const Settings& settings) {
  const BackendSpec spec = parse_backend(evaluator_spec);
  return {.spec = spec, .label = spec.name, .backend = make_backend(spec, {std::min(settings.timeout_s, 30.0)})};
}

std::future<void> start_evaluator(const ModelOnBackend& evaluator, const graph::Model& model) {
  return std::async(std::launch::async, [empty = evaluator.with(graph::cut(model, {}, {}, {}))] { Runner{empty}; });
}

void ask_third_opinion(Finding& finding, const ModelOnBackend& reference, const ModelOnBackend& evaluator) {
  if (!finding.replay) return;
  Culprit& culprit = finding.culprit;
  const Replay& replay = *finding.replay;
  const auto answer = [&](const char* side, std::string text) {
    culprit.right_side = side;
    culprit.third_opinion = std::move(text);
  };
  if (reference.backend->capabilities().is_onnx_evaluator || finding.side.backend->capabilities().is_onnx_evaluator) {
    answer("unknown", "There is no third opinion: onnx-reference is itself one of the two sides.");
    return;
  }
  try {
    const Tensors opinion = Runner(evaluator.with(replay.model)).run(replay.inputs);
    const bool reference_agrees = replay.ratio_of(replay.expected, opinion) <= replay.rule.limit();
    const bool test_agrees = replay.ratio_of(opinion, replay.got) <= replay.rule.limit();
    if (reference_agrees == test_agrees) {
      answer(test_agrees ? "unknown" : "neither",
             test_agrees ? "onnx-reference lies between the two sides." : "onnx-reference agrees with neither side.");
    } else if (reference_agrees) {
      answer("reference",
             fmt::format("onnx-reference agrees with {}, so {} is wrong.", reference.label, finding.side.label));
    } else {
      answer("test", fmt::format("onnx-reference agrees with {}, so it is the reference, {}, that is wrong.",
                                 finding.side.label, reference.label));
    }
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    answer("unknown", fmt::format("onnx-reference gave no opinion: {}",
                                  reason.substr(0, std::min<size_t>(reason.find('\n'), 200))));
  }
}

}  // namespace twinrun
