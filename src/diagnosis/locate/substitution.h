// Proves that a tensor of the test model is wrong, by putting the reference's in its place and running on from there.
#pragma once

#include "diagnosis/locate/finding.h"
#include "layers/onnx/agreement.h"
#include "passes/check_run.h"

namespace twinrun {

// Candidates are ranked by their distance, 1 - cosine. A tensor of another shape has no cosine, and comes after all.
inline constexpr double other_shape_distance = 3;
double distance(const Tensor& a, const Tensor& b);

GraphPair graph_pair_of(const CheckRun& check_run);

struct Substitution {
  size_t node = 0;          // The test model's node whose output is replaced.
  NamedTensor replaced;     // The name of that output, with the reference's value.
  std::string counterpart;  // The name of that value in the reference.
  Alignment after;          // The alignment with the substitution in place.
};

// Tries substitutions on the check's worst sample. Those that are kept stay in place, so that the next fault shows.
class Substituter {
 public:
  Substituter(const CheckRun& check_run, const Settings& settings);

  Aligner& aligner() { return aligner_; }
  const Aligner& aligner() const { return aligner_; }
  const graph::Model& model() const { return aligner_.test().onnx(); }
  // With the kept substitutions in place.
  const Alignment& alignment() const { return alignment_; }
  const Tensors& kept() const { return kept_; }

  // The output of this node that has no counterpart, or is a wrong output of the model.
  std::optional<NamedTensor> lost_output(size_t node) const;
  // Puts the reference's tensor in the place of the test model's, and replaces `best` if that cures more.
  void try_substitution(const std::string& tensor, const std::string& counterpart, std::optional<Substitution>& best);
  void keep(Substitution substitution);

  // The node `last`, and the diverging nodes that it depends on through tensors without a counterpart.
  graph::NodeSet group_of(size_t last) const { return group_in(alignment_, last); }
  graph::NodeSet group_in(const Alignment& alignment, size_t last) const;
  // The reference's tensors that agree with the inputs of the group.
  std::vector<std::string> agreed_inputs(const graph::NodeSet& group) const;
  // The group alone, with the substituted value as what it should give.
  Replay replay_of(const graph::NodeSet& group, const Substitution& substitution);
  Culprit culprit_of(const graph::NodeSet& nodes) const;

 private:
  bool is_proved(const Substitution& substitution) const;

  Aligner aligner_;
  Alignment alignment_;
  Tensors kept_;
};

}  // namespace twinrun
