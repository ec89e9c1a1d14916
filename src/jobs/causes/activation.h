#pragma once

#include "jobs/causes/fit.h"

namespace twinrun {

// A softmax, log-softmax or sigmoid that only one side applies, to the whole output or to some of its channels.
std::optional<Cause> activation_cause(const Observations& observations, const Rule& rule);

}  // namespace twinrun
