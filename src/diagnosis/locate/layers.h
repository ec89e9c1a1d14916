#pragma once

#include "comparison/comparison_run.h"

namespace twinrun {

// Puts the error of every layer into the comparison, or a note that says why it cannot be had.
void compare_layers(ComparisonRun& run, const Samples& samples, const Settings& settings);

}  // namespace twinrun
