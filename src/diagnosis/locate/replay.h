// Runs a part of a model from recorded values, and keeps such a run so that it can be repeated.
#pragma once

#include "diagnosis/causes/fit.h"
#include "execution/runner.h"

namespace twinrun {

// A cut of a model with its inputs, both sides' outputs and their noise. That is all that a third opinion or a
// reproducer needs.
struct Replay {
  graph::Model model;
  Tensors inputs;
  Tensors expected;
  Tensors got;
  std::map<std::string, ErrorProfile> noise;
  MatchRule rule;
  double ratio = 0;

  bool fails() const { return ratio > rule.limit(); }
  // The worst ratio of `other` against `base`, both being outputs of the cut.
  double ratio_of(const Tensors& base, const Tensors& other) const;
  // Describes the first output that fails, in clauses: what is wrong with it, and where in the tensor the error sits.
  std::vector<std::string> symptoms() const;
};

}  // namespace twinrun
