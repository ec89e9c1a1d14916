#include "diagnosis/locate/third_opinion.h"

#include <algorithm>

#include <fmt/format.h>

#include "graph/cut.h"
#include "runtime/built_ins.h"
#include "runtime/registry.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// The evaluator's error message is cut to its first line, and to this many characters.
constexpr size_t longest_shown_error = 200;

}  // namespace

ModelOnBackend evaluator_side(const Settings& settings) {
  const BackendSpec spec = parse_backend(evaluator_spec);
  return {.spec = spec,
          .label = spec.name,
          .backend = make_backend(spec, {std::min(settings.timeout_s, policy::third_opinion_timeout_s)})};
}

std::future<void> start_evaluator(const ModelOnBackend& evaluator, const graph::Model& model) {
  return std::async(std::launch::async, [empty = evaluator.with(graph::cut(model, {}, {}, {}))] { Runner{empty}; });
}

void ask_third_opinion(Finding& finding, const ModelOnBackend& reference, const ModelOnBackend& evaluator) {
  if (!finding.replay) return;
  const Replay& replay = *finding.replay;
  const auto answer = [&](RightSide side, std::string text) {
    finding.right_side = side;
    finding.culprit.third_opinion = std::move(text);
  };
  if (reference.backend->capabilities().is_onnx_evaluator || finding.side.backend->capabilities().is_onnx_evaluator) {
    answer(RightSide::unknown, "There is no third opinion: onnx-reference is itself one of the two sides.");
    return;
  }
  try {
    const Tensors opinion = Runner(evaluator.with(replay.model)).run(replay.inputs);
    const bool reference_agrees = replay.ratio_of(replay.expected, opinion) <= replay.rule.limit();
    const bool test_agrees = replay.ratio_of(opinion, replay.got) <= replay.rule.limit();
    if (reference_agrees == test_agrees) {
      answer(test_agrees ? RightSide::unknown : RightSide::neither,
             test_agrees ? "onnx-reference lies between the two sides." : "onnx-reference agrees with neither side.");
    } else if (reference_agrees) {
      answer(RightSide::reference,
             fmt::format("onnx-reference agrees with {}, so {} is wrong.", reference.label, finding.side.label));
    } else {
      answer(RightSide::test, fmt::format("onnx-reference agrees with {}, so it is the reference, {}, that is wrong.",
                                          finding.side.label, reference.label));
    }
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    answer(RightSide::unknown, fmt::format("onnx-reference gave no opinion: {}",
                                           reason.substr(0, std::min(reason.find('\n'), longest_shown_error))));
  }
}

}  // namespace twinrun
