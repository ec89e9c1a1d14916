// Replays any set of a model's nodes alone, on the reference's real values, and judges the test side on it.
#pragma once

#include <future>
#include <set>

#include "comparison/check_accumulator.h"
#include "diagnosis/locate/replay.h"
#include "graph/cut.h"

namespace twinrun {

class Prober {
 public:
  // Both sides have the same model. Samples whose shapes differ from the first's are left out, so that one cut serves
  // all.
  Prober(ModelOnBackend reference, ModelOnBackend test, const std::vector<Tensors>& samples, MatchRule rule,
         Settings settings);

  // The first sample that fails, or else the worst. Nothing if a side cannot run the cut.
  // Only what leaves the set is exposed, and `exposed` beside it, so that fusions inside stay as they are.
  std::optional<Replay> probe(const graph::NodeSet& nodes, const std::vector<std::string>& exposed = {});
  bool fails(const graph::NodeSet& nodes);

  // The same replay on one row of the batch and one channel, as far as it fails there in the same way.
  Replay narrowed(Replay replay);

  // What the replay's error alone does to the model's outputs, as a multiple of their noise. That is taken from
  // `measured` if the sample is there. Both it and `whole_model` are in use until the answer is there.
  std::future<double> effect(const Replay& replay, Perturber& whole_model, const std::vector<FailedSample>& measured);

  const graph::Model& model() const { return reference_.onnx(); }
  // Of the sample that last failed.
  const Tensors& values() const { return values_.front(); }
  size_t probes() const { return probes_; }
  // Why the last cut that could not be run was refused.
  const std::string& refusal() const { return refusal_; }

 private:
  graph::Model cut(const graph::Boundary& part) const;
  // Each of `samples` holds the cut's inputs, and its outputs if `recorded`. One that fails is moved to the front.
  Replay run_cut(const graph::Model& part, std::vector<Tensors>& samples, bool recorded);
  std::optional<Replay> narrowed_along(const Replay& replay, size_t axis);

  ModelOnBackend reference_;
  ModelOnBackend test_;
  MatchRule rule_;
  Settings settings_;
  std::set<std::string> shape_tensors_;
  std::vector<Tensors> values_;
  std::map<graph::NodeSet, std::optional<Replay>> known_;
  size_t probes_ = 0;
  std::string refusal_;
};

}  // namespace twinrun
