// Indices that differ where the values behind them are equal.
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/reruns.h"
#include "graph/cut.h"
#include "verdict/picks.h"

namespace twinrun {
namespace {

// The TopK, ArgMax or ArgMin node that made the indices in this tensor. Null if there is none, or if a node between
// them may have reordered the indices.
const graph::Node* selecting_node(const graph::Model& model, std::string tensor) {
  const std::set<std::string> keep_order = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"};
  while (const auto index = model.producer(tensor)) {
    const graph::Node& node = model.nodes()[*index];
    if (node.op == "ArgMax" || node.op == "ArgMin" || (node.op == "TopK" && node.outputs.back() == tensor))
      return &node;
    if (!keep_order.contains(node.op)) break;
    tensor = node.inputs.at(0);
  }
  return nullptr;
}

}  // namespace

std::optional<ProvedCause> tied_indices_cause(CheckRun& check_run, const std::string& output,
                                              const Settings& settings) {
  const ModelOnBackend& reference = check_run.reference->side();
  const graph::Node* node = reference.can_cut() ? selecting_node(reference.onnx(), output) : nullptr;
  if (node == nullptr || reference.onnx().is_constant(node->inputs.at(0))) return std::nullopt;
  const std::string& scores_name = node->inputs[0];
  const bool is_input = !reference.onnx().producer(scores_name);
  const ModelOnBackend exposed =
      is_input ? reference : reference.with(graph::with_extra_outputs(reference.onnx(), {scores_name}));
  Runner runner(exposed);
  Perturber perturber(exposed, exposed, settings);
  for (const FailedSample& each : check_run.accumulator.failed_samples()) {
    const Tensors values = is_input ? each.sample.tensors : runner.run(each.sample.tensors);
    const Tensor& scores = at(values, scores_name);
    Noise noise(check_run.accumulator.rule().precision, perturber, each.sample.tensors);
    noise.set_reference({{scores_name, scores}});
    if (!is_input) noise.add_runs_up_to(policy::few_noise_runs);
    const ErrorProfile allowed = is_input
                                     ? rounding_profile(scores, noise.precision(), policy::least_noise_in_roundings)
                                     : noise.of(scores_name, scores);
    const int64_t rank = std::ssize(scores.shape());
    const int64_t axis = node->attributes.contains("axis") ? parse_integer(node->attributes.at("axis")).value_or(0)
                                                           : -int64_t{node->op == "TopK"};
    std::vector<double> slack = peak_of_each(scores, is_float(scores.dtype()) ? allowed : ErrorProfile{});
    for (double& peak : slack) peak *= policy::tie_in_noise;
    if (rank == 0 || !picks_equal_values(scores, slack, static_cast<size_t>((axis + rank) % rank),
                                         at(each.reference, output), at(each.test, output))) {
      return std::nullopt;
    }
  }
  return ProvedCause{
      CauseKind::ties,
      fmt::format("in '{}', {} picks other indices, and the values there are equal within the noise", output, node->op),
      fmt::format("Either answer is right. Compare the values in place of the indices, and pass --ignore-output {}.",
                  output),
      {output},
      node->name};
}

}  // namespace twinrun
