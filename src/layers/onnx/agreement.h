// Finds the tensors of an ONNX test model that equal the reference's as they are, for the search that proves a culprit
// by curing it. Unlike a trace it keeps integers, since a wrong mask or index is often where a float export goes
// astray.
#pragma once

#include <set>

#include "execution/model_on_backend.h"
#include "graph/cut.h"
#include "verdict/judge.h"
#include "verdict/pairing.h"

namespace twinrun {

// The reference is ONNX or PyTorch, and the test model is ONNX.
struct GraphPair {
  ModelOnBackend reference;
  ModelOnBackend test;
  MatchRule rule;
  std::vector<Pair> outputs;
};

// The reference's tensor that agrees best with a tensor of the test model.
struct Counterpart {
  std::string name;
  Judgement judgement;
  std::vector<std::string> equals;  // All the reference's tensors that agree with it, including the best.
};

// The result of aligning the two models on one sample.
struct Alignment {
  Tensors values;                                   // Every tensor of the test model.
  std::map<std::string, Counterpart> counterparts;  // By the name of the test model's tensor.
  // The nodes from which a wrong output is reached through tensors that have no counterpart. A node that only
  // computes something in another way is not among them, since a later tensor agrees again.
  graph::NodeSet diverging;
};

// Records every tensor of both models on one sample, with the reference's noise, and aligns them on request.
class Aligner {
 public:
  // Both models run on the reference's back end. If that is PyTorch, it records its calls, and the test model
  // runs on ONNX Runtime without optimisation. The bodies of If and Loop are inlined, so that their tensors show too.
  Aligner(const GraphPair& models, const Tensors& inputs, const Settings& settings);

  // The `given` tensors are substituted in the test model first, to see what that cures. With `any_order`, two tensors
  // also agree if they hold the same values in another order, as they do in another layout.
  Alignment align(const Tensors& given, bool any_order = false);

  const ModelOnBackend& test() const { return test_; }
  const ModelOnBackend& reference() const { return reference_; }
  const Tensors& reference_values() const { return reference_values_; }
  const MatchRule& rule() const { return rule_; }
  Judgement judge_against(const std::string& reference_tensor, const Tensor& value);
  const std::map<std::string, ErrorProfile>& noise() const { return noise_.measured(); }
  // The reference's output that an output of the test model is paired with.
  std::optional<std::string> paired_output(const std::string& test_output) const;
  // The pairs of outputs that differ, given the test model's values.
  std::vector<Pair> wrong_outputs(const Tensors& values);
  // A sentence, if the bodies were not inlined because the models take other branches or numbers of turns.
  const std::string& path_difference() const { return path_difference_; }
  // How often the test model was run with substituted tensors.
  size_t runs() const { return runs_; }

 private:
  // The L2 norm of one of the reference's tensors, and the largest L2 error that its noise allows.
  struct ReferenceNorm {
    size_t index = 0;  // In reference_values_.
    double norm = 0;
    double allowed = 0;
  };
  void inline_bodies(const Tensors& inputs);
  std::optional<Counterpart> find_counterpart(const Tensor& value, bool any_order);

  ModelOnBackend reference_;
  ModelOnBackend test_;
  MatchRule rule_;
  std::vector<Pair> pairs_;
  Tensors reference_values_;
  Tensors test_values_;
  Noise noise_;
  std::map<size_t, std::vector<ReferenceNorm>> by_size_;  // By the number of elements.
  size_t runs_ = 0;
  std::string path_difference_;
};

}  // namespace twinrun
