// Replays any set of a model's nodes alone, on the reference's real values, and judges the test side on it.
#pragma once

#include <future>
#include <set>

#include "diagnosis/locate/replay.h"
#include "graph/cut.h"
#include "passes/check_accumulator.h"

namespace twinrun {

// Holds the reference's value of every tensor on the failed samples, and runs probes. A probe cuts a set of nodes out
// of the model, feeds it those values, and judges the test side against that cut's own noise.
class Prober {
 public:
  // Both sides have the same model. Samples whose shapes differ from the first's are left out, so that one cut serves
  // all.
  Prober(ModelOnBackend reference, ModelOnBackend test, const std::vector<Tensors>& samples, MatchRule rule,
         Settings settings);

  // Returns the replay of the first sample that fails, or else of the worst. Returns nothing if a side cannot run the
  // cut. The cut's outputs are only the tensors that leave the set and those in `exposed`, so that the runtime can
  // still fuse the nodes inside.
  std::optional<Replay> probe(const graph::NodeSet& nodes, const std::vector<std::string>& exposed = {});
  bool fails(const graph::NodeSet& nodes);

  // Narrows the replay to one row of the batch, and then to one channel. Each step is kept only if the cut still fails
  // in the same way.
  Replay narrowed(Replay replay);

  // What the replay's error alone does to the model's outputs, as a multiple of their noise. The noise is taken
  // from `measured` if the sample is there. `measured` and `whole_model` are in use until the future is ready.
  std::future<double> effect(const Replay& replay, Perturber& whole_model, const std::vector<FailedSample>& measured);

  const graph::Model& model() const { return reference_.onnx(); }
  // The reference's tensors on the sample that last failed.
  const Tensors& values() const { return values_.front(); }
  size_t probes() const { return probes_; }
  // The error message of the last cut that could not be run. Empty if all could.
  const std::string& refusal() const { return refusal_; }

 private:
  graph::Model cut(const graph::Boundary& part) const;
  // Each of `samples` holds the cut's inputs, and its outputs if `recorded`. A sample that fails moves to the front.
  Replay run_cut(const graph::Model& part, std::vector<Tensors>& samples, bool recorded);
  std::optional<Replay> narrowed_along(const Replay& replay, size_t axis);

  ModelOnBackend reference_;
  ModelOnBackend test_;
  MatchRule rule_;
  Settings settings_;
  std::set<std::string> shape_tensors_;
  std::vector<Tensors> values_;
  std::map<graph::NodeSet, std::optional<Replay>> known_;  // Earlier probes, so that none is run twice.
  size_t probes_ = 0;
  std::string refusal_;
};

}  // namespace twinrun
