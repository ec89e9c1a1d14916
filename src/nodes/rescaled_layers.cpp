#include "nodes/rescaled_layers.h"

#include <algorithm>
#include <set>

#include "graph/quantized.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

// Collects the tensors on the ways from `tensor` to the failing ones that follow it. A way ends with the first layer
// that has weights, because a scale passes through activations and pooling unchanged, and only a layer can undo it.
class WayFinder {
 public:
  WayFinder(const graph::Model& model, const Counterparts& counterparts, const std::set<std::string>& failing)
      : model_(model), counterparts_(counterparts), failing_(failing) {}

  // Returns whether a failing tensor follows.
  bool follow(const std::string& tensor, size_t depth = 0, bool is_past_layer = false) {
    if (depth >= policy::farthest_undoing_step || model_.is_output(tensor)) return false;
    bool reaches = false;
    for (const size_t reader : model_.consumers(tensor)) {
      const bool is_past = is_past_layer || graph::applies_weights(model_, reader);
      for (const std::string& output : model_.nodes()[reader].outputs) {
        const bool ends = is_past && counterparts_.contains(output);
        reaches = failing_.contains(output) || (!ends && follow(output, depth + 1, is_past)) || reaches;
      }
    }
    if (reaches) between_.insert(tensor);
    return reaches;
  }

  const std::set<std::string>& between() const { return between_; }

 private:
  const graph::Model& model_;
  const Counterparts& counterparts_;
  const std::set<std::string>& failing_;
  std::set<std::string> between_;
};

// A long step has much noise, which alone may be why it passes. So unless a later layer is there to undo what the first
// failing part does, the error must really have shrunk.
bool undoes_its_faults(const GraphStep& merged, const std::vector<GraphStep>& parts) {
  double worst = 0;
  for (const GraphStep& part : parts) {
    if (!part.fails() || part.nodes.empty() || !std::ranges::binary_search(merged.nodes, part.nodes.back())) continue;
    if (worst > 0 && part.layers > 0) return true;
    worst = std::max(worst, part.error / part.size);
  }
  return worst == 0 || policy::cure_factor * merged.error <= worst * merged.size;
}

}  // namespace

void merge_rescaled_layers(const StepTask& task, const Counterparts& counterparts, StepResults& results) {
  std::set<std::string> failing;
  for (const GraphStep& step : results.steps) {
    if (step.fails()) failing.insert(step.tensor);
  }
  WayFinder ways(task.test.model(), counterparts, failing);
  for (const std::string& tensor : failing) ways.follow(tensor);
  if (ways.between().empty()) return;
  Counterparts fewer = counterparts;
  for (const std::string& tensor : ways.between()) fewer.erase(tensor);

  std::vector<GraphStep> merged = run_steps(task, fewer).steps;
  // A merged step that fails hides which of its parts is at fault, so those stay as they were.
  std::set<size_t> still_suspect;
  const auto is_suspect = [&](const GraphStep& step) {
    return step.fails() || !undoes_its_faults(step, results.steps);
  };
  for (const GraphStep& step : merged) {
    if (is_suspect(step)) still_suspect.insert(step.nodes.begin(), step.nodes.end());
  }
  std::erase_if(merged, is_suspect);
  std::ranges::copy_if(results.steps, std::back_inserter(merged), [&](const GraphStep& step) {
    return !step.nodes.empty() && still_suspect.contains(step.nodes.back());
  });
  results.steps = std::move(merged);
}

}  // namespace twinrun
