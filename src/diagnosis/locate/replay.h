// A cut of a model with the values that it was run on: what a third opinion and a reproducer need.
#pragma once

#include "diagnosis/causes/fit.h"
#include "execution/runner.h"

namespace twinrun {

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
  // Where in its outputs the error sits, or how their shape differs.
  std::vector<std::string> symptoms() const;
};

struct Finding {
  Culprit culprit;
  std::optional<Replay> replay;
  ModelOnBackend side;  // Where the replay goes wrong.
};

struct Findings {
  Location location;
  std::vector<Finding> found;
};

// A tensor's type and rank, with open sizes: a wrong shape is a result to report, not a reason to refuse the cut.
Port open_port(const NamedTensor& named);

// The outputs of `model`, cut so that it starts from the `given` tensors and whatever else it needs from `values`.
Tensors run_from(const ModelOnBackend& side, const Tensors& given, const Tensors& values,
                 const std::vector<std::string>& outputs);

}  // namespace twinrun
