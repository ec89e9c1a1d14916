// Finds, by value, which tensor of the reference model each tensor of another model stands for.
#pragma once

#include <set>

#include "comparison/check_run.h"
#include "graph/cut.h"

namespace twinrun {

struct Counterpart {
  std::string name;
  Judgement judgement;
  std::vector<std::string> equals;  // All the reference's tensors that it agrees with.
};

struct Alignment {
  Tensors values;  // The test model's.
  std::map<std::string, Counterpart> counterparts;
  // The nodes from which a wrong output is reached through tensors that have no counterpart. A node that only
  // computes something in another way is not among them, since a later tensor agrees again.
  graph::NodeSet diverging;
};

class Aligner {
 public:
  // Both models run on the trial's reference back end. A PyTorch reference records its calls, and the test model
  // then runs on the plain runtime.
  Aligner(const CheckRun& check_run, const Tensors& inputs, const Settings& settings);

  // The `given` tensors of the test model are replaced, to see what that cures.
  Alignment align(const Tensors& given, bool any_order = false);

  const ModelOnBackend& test() const { return test_; }
  const ModelOnBackend& reference() const { return reference_; }
  const Tensors& reference_values() const { return reference_values_; }
  const MatchRule& rule() const { return rule_; }
  Judgement judge_against(const std::string& reference_tensor, const Tensor& value);
  const std::map<std::string, ErrorProfile>& noise() const { return noise_.measured(); }
  // The reference's output that an output of the test model is paired with.
  std::optional<std::string> paired_output(const std::string& test_output) const;
  size_t runs() const { return runs_; }

 private:
  struct Known {
    size_t index = 0;
    double norm = 0;
    double allowed = 0;
  };
  std::optional<Counterpart> find_counterpart(const Tensor& value, bool any_order);

  ModelOnBackend reference_;
  ModelOnBackend test_;
  MatchRule rule_;
  std::vector<Pair> pairs_;
  Tensors reference_values_;
  Tensors test_values_;
  Noise noise_;
  std::map<size_t, std::vector<Known>> by_size_;
  size_t runs_ = 0;
};

}  // namespace twinrun
