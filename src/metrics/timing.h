// How sure the median of measured times is.
#pragma once

#include "metrics/bootstrap.h"

namespace twinrun {

// An interval that holds the true median at least 95 times in 100, whatever the distribution. Its ends are NaN if there
// are fewer than six values.
Interval median_interval(std::vector<double> values);

}  // namespace twinrun
