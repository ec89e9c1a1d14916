// Implements --layers, which judges every inner tensor of the model against its own noise.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun {

// Puts the error of every layer into the comparison, or a note that says why the layers cannot be compared.
void compare_layers(ComparisonRun& run, const Samples& samples, const Settings& settings);

}  // namespace twinrun
