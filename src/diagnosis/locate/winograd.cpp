#include "diagnosis/locate/winograd.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/cut.h"
#include "metrics/statistics.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// Zeros, with one value in the middle of the first channel that is so large that no bias can absorb its rounding.
Tensor impulse_like(const Tensor& input) {
  constexpr double height = 12345.678;
  size_t middle = 0;
  for (size_t axis = 2; axis < input.shape().size(); ++axis)
    middle = middle * static_cast<size_t>(input.shape()[axis]) + static_cast<size_t>(input.shape()[axis] / 2);
  std::vector<double> values(input.size());
  values.at(middle) = height;
  return from_doubles(input.dtype(), input.shape(), values);
}

}  // namespace

bool is_winograd_error(const Finding& finding, const ModelOnBackend& reference) {
  if (finding.kind != CulpritKind::node || !finding.replay) return false;
  const Replay& replay = *finding.replay;
  const graph::NodeSet nodes = graph::live_nodes(replay.model);
  if (nodes.size() != 1 || replay.model.nodes()[nodes[0]].op != "Conv" || replay.inputs.size() != 1 ||
      !(replay.ratio < policy::largest_winograd_ratio) || replay.rule.shown_precision() > Precision::fp32)
    return false;
  const NamedTensor& input = replay.inputs.front();
  const Tensor impulse = impulse_like(input.tensor);
  const Tensor zeros = from_doubles(impulse.dtype(), impulse.shape(), std::vector<double>(impulse.size()));
  // How many results the impulse changes.
  const auto reach_on = [&](const ModelOnBackend& side) {
    Runner runner(side.with(replay.model));
    const Tensor before = copy(runner.run({{input.name, zeros}}).at(0).tensor);
    return statistics(before, runner.run({{input.name, impulse}}).at(0).tensor, {.atol = 0}).out_of_bounds;
  };
  try {
    return reach_on(finding.side) > reach_on(reference);
  } catch (const Error&) {
    return false;  // The finding stands as it is.
  }
}

void describe_as_winograd(Finding& finding) {
  finding.culprit.detail = fmt::format(
      "Less exact, not wrong: {} computes it in tiles, as Winograd's algorithm does, and that rounds {} x as much as a "
      "direct convolution. Turn that algorithm off, or allow its error with --atol.",
      finding.side.label, ratio_text(finding.culprit.noise_ratio));
  if (finding.right_side == RightSide::reference)
    finding.culprit.third_opinion = "Other runtimes agree with the reference, which is the more exact.";
}

}  // namespace twinrun
