#include "checks/classical.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.h"
#include "graph/classical.h"

namespace twinrun {
namespace {

std::vector<std::map<std::string, std::string>> trees_of(const ModelOnBackend& side) {
  std::vector<std::map<std::string, std::string>> trees;
  for (size_t i = 0; side.graph && i < side.graph->nodes().size(); ++i) {
    if (!graph::is_tree_ensemble(side.graph->nodes()[i])) continue;
    trees.push_back(side.graph->nodes()[i].attributes);
    for (const auto& [feature, values] : graph::tree_thresholds(*side.graph, i))
      trees.back()[std::to_string(feature)] = fmt::format("{}", values);
  }
  return trees;
}

}  // namespace

bool is_classical(const ModelOnBackend& side) {
  const auto is_map = [&](const Port& output) { return !graph::map_keys(side.onnx(), output.name).empty(); };
  return side.graph && (std::ranges::any_of(side.graph->nodes(), graph::is_tree_ensemble) ||
                        std::ranges::any_of(side.graph->outputs(), is_map));
}

CheckOutcome check_classical(const CheckRun& check_run, bool is_seeded) {
  constexpr size_t longest_keys = 200;
  const ModelOnBackend& reference = check_run.reference->side();
  const ModelOnBackend& test = check_run.test->side();
  Check check;
  for (const Pair& pair : reference.graph&& test.graph ? check_run.accumulator.pairing().pairs : std::vector<Pair>()) {
    const std::string expected = graph::map_keys(reference.onnx(), pair.reference);
    const std::string got = graph::map_keys(test.onnx(), pair.test);
    if (expected.empty() || got.empty() || expected == got) continue;
    check.reason = fmt::format("{}: its keys are {}, and the reference's are {}", pair.reference,
                               shortened(got, longest_keys), shortened(expected, longest_keys));
    return Failed{check};
  }
  if (!is_seeded || same_model(reference, test) || trees_of(reference) == trees_of(test))
    return Passed{.is_listed = false};
  Unanswered open{"A few seeded rows reach few of the leaves of a tree.", "Give real rows with --inputs."};
  open.seen = Check{.reason = open.reason + " " + open.advice};
  return open;
}

}  // namespace twinrun
