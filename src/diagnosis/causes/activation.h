// The cause `activation`.
#pragma once

#include "diagnosis/causes/fit.h"

namespace twinrun {

struct Activation {
  std::string name;
  WrongActivation mistake;
  Transform apply;
  double low = 0;  // The range of its results.
  double high = 1;
};

// Those that a tensor of this shape can go through.
std::vector<Activation> activations_for(const Shape& shape);

// A softmax, log-softmax or sigmoid that only one side applies, to the whole output or to some of its channels.
std::optional<ProvedCause> activation_cause(const Observations& observations, const MatchRule& rule);

}  // namespace twinrun
