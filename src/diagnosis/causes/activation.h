// The cause `activation`.
#pragma once

#include "diagnosis/causes/fit.h"

namespace twinrun {

// A softmax, log-softmax or sigmoid that only one side applies, to the whole output or to some of its channels.
std::optional<ProvedCause> activation_cause(const Observations& observations, const MatchRule& rule);

}  // namespace twinrun
